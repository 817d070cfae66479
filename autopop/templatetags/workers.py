from django import template

from autopop.server.heartbeats import missing_clusters

register = template.Library()
register.simple_tag(missing_clusters)
