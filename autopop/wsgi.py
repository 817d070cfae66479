import os

from django.core.wsgi import get_wsgi_application

from autopop.server import keys

keys.require()
os.environ["DJANGO_SETTINGS_MODULE"] = "autopop.settings"
application = get_wsgi_application()
