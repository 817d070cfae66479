"""The tables of a team's settings and alerts, and of the installation's workers."""

from django.utils.html import format_html

from autopop.models import AlertKind, ApiKey, Channel, Invitation
from autopop.tables.base import Actions, Column, NumberColumn, Table, Time

CELLS = "tables/teams.html"


class MemberTable(Table):
    record_name, default_sort, css = "member", "id", "stacks align-middle"

    id = Column("Joined", visible=False, sort=True)
    user = Column("Member", "text", template=f"{CELLS}#member", sort="user__username")
    role = Column("Role", template=f"{CELLS}#role", sort=True)
    last_login = Time("Last sign-in", "wide-only muted", accessor="user__last_login", sort=True)
    actions = Actions(f"{CELLS}#remove", "corner")


class InvitationTable(Table):
    record_name, css, sort_parameter = "invitation", "stacks align-middle", "sort_invitations"

    email = Column("Open invitation", "text", sort=True)
    role = Column("Role", label="Role", sort=True)
    invited_by = Column("Invited by", "wide-only", sort="invited_by__username")
    expires_at = Time("Expires", "muted", label="Expires", sort=True)
    actions = Actions(f"{CELLS}#revoke_invitation", "corner")

    def render_email(self, record: Invitation) -> str:
        return str(record)


class KeyTable(Table):
    record_name, default_sort, css = "key", "-created_at", "stacks"

    name = Column("Name", "name", show=lambda name: format_html("<bdi>{}</bdi>", name), sort=True)
    scope = Column("Scope", label="Scope", sort=True)
    prefix = Column("Starts with", "key", label="Starts", template=f"{CELLS}#prefix")
    created_at = Time("Created", "wide-only muted", template=f"{CELLS}#created", sort="id")
    last_used_at = Time("Last used", "muted", label="Used", sort=True)
    actions = Actions(f"{CELLS}#revoke_key", "corner")

    def render_scope(self, record: ApiKey) -> str:
        return record.scope.capitalize()


class AlertTable(Table):
    record_name, default_sort, css = "alert", "-is_open", "stacks"

    is_open = Column("State", template=f"{CELLS}#state", sort=True, initial_sort_descending=True)
    kind = Column("Kind", "key corner")
    message = Column("What happened", "fills", template=f"{CELLS}#message")
    opened_at = Time("Opened", "key muted", sort="id")
    resolved_at = Time("Ended", "key muted", template=f"{CELLS}#ended")


class ChannelTable(Table):
    record_name, default_sort, css = "channel", "name", "stacks"

    name = Column("Name", "name", linkify=True, sort=True)
    type = Column("Type", "key", sort=True)
    recipients = Column("To")
    kinds = Column("Gets", "key", show=lambda kinds: f"{len(kinds)} of {len(AlertKind)} kinds")
    last_status = Column("Last delivery", "key", template=f"{CELLS}#last_delivery")

    def render_recipients(self, record: Channel) -> str:
        return ", ".join(record.recipients) or record.host


class DeliveryTable(Table):
    record_name, default_sort, css = "delivery", "-created_at", "stacks"
    panel_attrs = {"tabindex": 0}

    status = Column("State", template=f"{CELLS}#delivery_state")
    event = Column("Event", "key corner")
    error = Column("Details", "fills", template=f"{CELLS}#delivery_details")
    attempts = NumberColumn("Attempts", label="Attempts")
    created_at = Time("Created", "key muted", sort="id")


class MonitorTable(Table):
    record_name, panel_attrs = "monitor", {"id": "monitors"}

    evaluator = Column("Evaluator", "key")
    mode = Column("Raises an alert for", template=f"{CELLS}#condition")
    actions = Actions(f"{CELLS}#edit_monitor")

    def attrs_of(self, record: object) -> str:
        return ""  # A monitor with the default settings is not stored, and so has no id.


class HeartbeatTable(Table):
    record_name, panel_attrs = "heartbeat", {"tabindex": 0}

    machine = Column("Machine", sort=True)
    cluster = Column("Cluster", sort=True)
    state = Column("State", template=f"{CELLS}#worker_state")
    seen_at = Time("Last heartbeat", sort=True)
    busy = NumberColumn("Busy", template=f"{CELLS}#busy_workers")
