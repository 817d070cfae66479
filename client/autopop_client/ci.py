"""What GitHub Actions and GitLab CI say about the change that is being tested."""

import json
import os
from contextlib import suppress
from pathlib import Path


def metadata() -> dict[str, str]:
    """The commit, the branch, and a link to the pull request or else the job. Outside CI it is empty."""
    found = _github() if os.getenv("GITHUB_ACTIONS") else _gitlab() if os.getenv("GITLAB_CI") else {}
    return {name: value for name, value in found.items() if value}


def add_to_summary(markdown: str) -> None:
    """Shows the text on the job's page in GitHub Actions."""
    if path := os.getenv("GITHUB_STEP_SUMMARY"):
        # A container may be given the variable but not the file, which must not change the verdict.
        with suppress(OSError), Path(path).open("a", encoding="utf-8") as summary:
            summary.write(f"{markdown}\n\n")


def _github() -> dict[str, str | None]:
    parts = [os.getenv(f"GITHUB_{name}") for name in ("SERVER_URL", "REPOSITORY", "RUN_ID")]
    found = {
        "commit": os.getenv("GITHUB_SHA"),
        "branch": os.getenv("GITHUB_HEAD_REF") or os.getenv("GITHUB_REF_NAME"),
        "link": "{}/{}/actions/runs/{}".format(*parts) if all(parts) else None,
    }
    # For a pull request, GITHUB_SHA is a temporary merge commit, which is in nobody's history.
    with suppress(OSError, ValueError, LookupError, TypeError):
        request = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
        found |= {"commit": request["head"]["sha"], "link": request["html_url"]}
    return found


def _gitlab() -> dict[str, str | None]:
    project, number = os.getenv("CI_MERGE_REQUEST_PROJECT_URL"), os.getenv("CI_MERGE_REQUEST_IID")
    return {
        "commit": os.getenv("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or os.getenv("CI_COMMIT_SHA"),
        "branch": os.getenv("CI_COMMIT_REF_NAME"),
        "link": f"{project}/-/merge_requests/{number}" if project and number else os.getenv("CI_JOB_URL"),
    }
