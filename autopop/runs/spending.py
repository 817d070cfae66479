from autopop import clock
from autopop.models import Team, Usage


def spent_today(team: Team) -> Usage:
    today = clock.start_of_day(clock.now())
    return team.usage.filter(day=today).first() or Usage(team=team, day=today)
