"""Usernames. Any e-mail address can be one, and letter case does not tell two apart."""

import re

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.validators import MaxLengthValidator, validate_email

TAKEN = "This username is taken. Choose another."
RULE = "Use an e-mail address, or a name made of letters, digits and @ . + - _ '"


def replace_djangos_validator() -> None:
    """Set the rule on the model's field, so that our forms, the admin and `createsuperuser` all follow it.

    Django's only hook for this is a custom user model, to which a stored database cannot switch.
    """
    field = User._meta.get_field("username")
    field.validators = [_validate, MaxLengthValidator(field.max_length)]


def _validate(name: str) -> None:
    if not re.fullmatch(r"[\w.@+'-]+", name) and not is_address(name):
        raise ValidationError(RULE)


def is_address(name: str) -> bool:
    try:
        validate_email(name)
    except ValidationError:
        return False
    return True


def is_taken(name: str, *, by_other_than: User | None = None) -> bool:
    others = User.objects.exclude(pk=by_other_than.pk) if by_other_than else User.objects.all()
    return others.filter(username__iexact=name).exists()


def find(name: str) -> User | None:
    """Older installations may have names that differ only in case. Those need their exact spelling."""
    users = list(User.objects.filter(username__iexact=name))
    if len(users) > 1:
        users = [user for user in users if user.username == name]
    return users[0] if users else None
