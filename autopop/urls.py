from django.urls import include, path

from autopop import admin
from autopop.demo import endpoints
from autopop.views import monitoring

urlpatterns = [
    path("healthz", monitoring.healthz, name="healthz"),
    path("metrics", monitoring.metrics, name="metrics"),
    path("status", monitoring.status, name="status"),
    path("api/", include("autopop.api.urls")),
    path("v1/", include("autopop.api.otlp")),
    path("demo/judge/<path:path>", endpoints.judge),
    path("demo/bot", endpoints.bot),
    path("admin/", admin.site.urls),
    path("", include("autopop.views.urls")),
]

handler400 = "autopop.views.common.bad_request"
