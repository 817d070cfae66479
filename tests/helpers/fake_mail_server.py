"""A local SMTP server that refuses the recipients it is told to."""

from email import message_from_bytes
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread


class Handler(StreamRequestHandler):
    def handle(self):
        recipients = []
        self.reply(220)
        for line in self.rfile:
            command, code = line[:4].upper(), 250
            if command == b"RCPT":
                address = line.decode().partition("<")[2].partition(">")[0]
                code = self.server.refused.get(address, 250)
                recipients += [address] if code == 250 else []
            elif command == b"DATA":
                self.reply(354)
                message = message_from_bytes(b"".join(iter(self.rfile.readline, b".\r\n")))
                self.server.received += [(address, message) for address in recipients]
                recipients = []
            elif command == b"QUIT":
                code = 221
            self.reply(code)

    def reply(self, code):
        self.wfile.write(b"%d made-up reply\r\n" % code)


class MailServer(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.refused = {}  # the reply code for each address
        self.received = []  # pairs of a recipient and a message
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def recipients(self):
        return [address for address, _ in self.received]
