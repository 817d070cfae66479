"""The guard that every outside call goes through, so that no user can reach the server's own network."""

import asyncio
import socket
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

from django.conf import settings
from yarl import URL

from autopop import limits
from autopop.evaluators.base import CannotScore
from autopop.evaluators.remote import HttpReply, Post, SetupError, TransientError

Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Networks that some versions of Python count as global, and Azure's address for its host's own services.
_ALSO_PRIVATE = [
    ip_network(each) for each in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "3fff::/20")
]


class NotAllowed(Exception):
    pass


def check_url(url: str) -> None:
    """Check an address before it is saved. A name that does not resolve passes, as each call checks again."""
    host, port = _host_and_port(url)
    with suppress(OSError):
        _checked_addresses(host, port)


@asynccontextmanager
async def client(*, allow_private: bool = False) -> AsyncIterator[Post]:
    """Yield a function that posts JSON. `allow_private` is only for an address that autopop itself wrote."""
    import aiohttp  # It is imported late to save memory, because most processes never call out.

    addresses_of = partial(_checked_addresses, allow_private=allow_private)
    # Each client has its own threads, so that one caller's slow name server holds up no other.
    loop, look_ups = asyncio.get_running_loop(), ThreadPoolExecutor(4)

    class Resolver(aiohttp.abc.AbstractResolver):
        """The connection is made to what this returns, so a name cannot change after its check."""

        async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[Any]:
            return [
                {
                    "hostname": host,
                    "host": str(address),
                    "port": port,
                    "family": socket.AF_INET if address.version == 4 else socket.AF_INET6,
                    "proto": 0,
                    "flags": socket.AI_NUMERICHOST,
                }
                for address in await loop.run_in_executor(look_ups, addresses_of, host, port)
            ]

        async def close(self) -> None:
            pass

    async def post(url: str, headers: Mapping[str, str], body: bytes) -> HttpReply:
        try:
            host, port = _host_and_port(url)
            if _ip_literal(host):  # aiohttp does not pass an IP address to the resolver.
                addresses_of(host, port)
            async with session.post(url, headers=headers, data=body, allow_redirects=False) as response:
                return HttpReply(response.status, response.headers, await _read(response.content.iter_any()))
        except NotAllowed as error:
            raise SetupError(str(error)) from None
        except aiohttp.InvalidURL:
            raise SetupError("The address is not valid. Write it like https://example.com/path.") from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise SetupError(f"The certificate of {host} is not trusted: {error.certificate_error}") from None
        except TimeoutError:
            raise TransientError(f"{host} did not answer within {limits.CALL_SECONDS} seconds.") from None
        except aiohttp.ClientConnectorError as error:
            is_refused = isinstance(error.os_error, ConnectionRefusedError)
            cause = "the connection was refused" if is_refused else error.os_error
            raise TransientError(f"Could not connect to {host}:{port}: {cause}.") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            # Only the error's type is shown, because its message may quote a reply that echoes the key.
            raise TransientError(f"{host} sent no whole HTTP reply ({type(error).__name__}).") from None

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(resolver=Resolver(), use_dns_cache=False, limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=False,
        timeout=aiohttp.ClientTimeout(total=limits.CALL_SECONDS),
        headers={"Content-Type": "application/json", "User-Agent": "autopop"},
    ) as session:
        try:
            yield post
        finally:
            look_ups.shutdown(wait=False, cancel_futures=True)


def look_up(host: str) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


async def _read(chunks: AsyncIterator[bytes]) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limits.MAX_REPLY_BYTES:
            raise CannotScore(
                f"The reply is over {limits.MAX_REPLY_BYTES:,} bytes (AUTOPOP_MAX_REPLY_BYTES)."
            )
    return bytes(body)


def _host_and_port(url: str) -> tuple[str, int]:
    """This uses the same parser as aiohttp, so that both see the same host."""
    with suppress(ValueError):
        parsed = URL(url)
        host, port = parsed.raw_host, parsed.port
        if parsed.user is not None or parsed.password is not None:
            raise NotAllowed("Take the user name and password out of the address.")
        is_clean = url.isprintable() and " " not in url
        if is_clean and parsed.scheme in ("http", "https") and host and port:
            host.encode("idna")  # This raises for an empty or overlong label.
            if ":" not in host or _ip_literal(host):
                return host, port
    raise NotAllowed("The address is not valid. Write it like https://example.com/path.")


def _ip_literal(host: str) -> Address | None:
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError):
        return IPv4Address(socket.inet_aton(host.rstrip(".")))  # Spellings such as 127.1 and 0x7f000001.
    return None


def _checked_addresses(host: str, port: int, *, allow_private: bool = False) -> list[Address]:
    literal = _ip_literal(host)
    addresses = [literal] if literal else [ip_address(each) for each in look_up(host)]
    if not allow_private and not all(_is_public(each) or _is_listed(host, port, each) for each in addresses):
        raise NotAllowed(
            f"{host} is not a public address. "
            "To use it, whoever runs autopop must add it to AUTOPOP_ALLOWED_OUTBOUND_HOSTS."
        )
    return addresses


def _is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            return _is_public(IPv4Address(address.packed[-4:]))
        if address.sixtofour or address.teredo or address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in n for n in _ALSO_PRIVATE)


def _is_listed(host: str, port: int, address: Address) -> bool:
    names = (host.rstrip("."), f"[{address}]" if address.version == 6 else str(address))
    for entry in settings.ALLOWED_OUTBOUND_HOSTS:
        if any(entry.lower() in (name, f"{name}:{port}") for name in names):
            return True
        with suppress(ValueError):
            if address in ip_network(entry, strict=False):
                return True
    return False
