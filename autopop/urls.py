from django.urls import path

from autopop.views import health

urlpatterns = [
    path("healthz", health.healthz, name="healthz"),
]
