"""Which of the user's uncommitted files look like secrets, by name or by content."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from shoal.git.command import GitError, git
from shoal.journal.redaction import KEY_SHAPES

_NAMES = GitIgnoreSpec.from_lines(
    [
        *(".env", ".env.*", "*.env", ".envrc", ".envrc.*", ".dev.vars", "*.tfvars", "*.tfstate", "*.tfstate.*"),
        *(".netrc", "_netrc", ".pgpass", ".my.cnf", ".pypirc", ".htpasswd", ".git-credentials", ".vault-token"),
        *(".dockercfg", ".s3cfg", ".boto", "kubeconfig", "*.kubeconfig", "*.ovpn", "*.kdbx", "*.keytab"),
        *(".aws/", ".azure/", ".ssh/", ".gnupg/", ".kube/", ".secrets", "**/.docker/config.json"),
        *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.ppk", "*.secret", "*.token"),
        *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "client_secret*.json", "*service[-_]account*.json"),
        *(
            f"{stem}{suffix}"
            for stem in ("*credentials", "*secrets", "secret", "token", "password", "passwords")
            for suffix in (".json", ".yaml", ".yml", ".toml", ".ini", ".txt", ".csv", ".properties", ".xml")
        ),
        *("!*.example", "!*.sample", "!*.template", "!*.dist", "!*.pub"),
    ]
)
_BARE_NAMES = ("credentials", "secrets", "secret", "token", "password")
"""As folders, these hold code as often as not."""
_OTHER_SHAPES = re.compile(r"[sr]k_live_\w{16,}|PRIVATE KEY BLOCK-----\s+\S+|AGE-SECRET-KEY-\w+|hooks\.slack\.com/\S+")
_ASSIGNMENT = (
    r"""(?:[_.-]key|apikey|token|secret|password|passwd|_pass|_auth)["']?[ \t]{0,20}(?::=|=>|[=:])[ \t]{0,20}"""
)
_VALUES = (
    r"""["']?([\w+/=~!@#%^&*-]{8,}+)(?![.(\[])""",
    # In quotes, a dot is no attribute. A version, an address and a path are no secrets.
    r"""["'`](?![\^~=<>v]{0,2}\d+\.\d+\.|\w+://|[.~]{0,2}/)([^\s"'`]{8,}+)["'`]""",
    # Without quotes, it takes a long part to tell a token from an attribute.
    r"""(?=[\w.-]{0,200}?(?=[a-z]{0,19}\d)[a-z\d]{20})([\w-]++\.[\w.-]++)(?![(\[])""",
)
_ASSIGNED = [re.compile(_ASSIGNMENT + value, re.IGNORECASE | re.ASCII) for value in _VALUES]
# A password needs no digit where it cannot be a variable: in quotes, or alone on a line of settings.
_PASSWORDS = (
    re.compile(
        r"""(?:password|passwd|_pass|secret)["']?[ \t]{0,20}(?::=|=>|[=:])[ \t]{0,20}["']([^\s"']{8,}+)["']""", re.I
    ),
    re.compile(r"(?:PASSWORD=|PASSWD=|_PASS=|SECRET=|(?i:password): {1,20}(?=[a-z]))([\w!@#%^&*+-]{8,}+)$", re.M),
)
_LABEL = re.compile(r"(?i:pass|secret)|^[A-Z]+_[A-Z_]+$|^[\^~<>=./]|://")
_PLACEHOLDER = re.compile(r"example|your|changeme|dummy|xxxx|[<{$]|:(?:pass|password|postgres|secret)@", re.IGNORECASE)


def has_secret_name(path: str) -> bool:
    return _NAMES.match_file(path.lower()) or path.rpartition("/")[2].lower() in _BARE_NAMES


def looks_secret(root: Path, path: str, is_tracked: bool) -> bool:
    """Whether a file looks like a secret. A key that it has in HEAD does not count, since a run gets that anyway."""
    file = root / path
    if not os.path.isfile(file) or file.is_symlink():
        return False
    if has_secret_name(path):
        return True
    try:
        keys = _keys_in(os.fsdecode(file.read_bytes()))
    except OSError:
        return True
    if keys and is_tracked:
        with suppress(GitError):
            keys -= _keys_in(git(root, "cat-file", "blob", f"HEAD:{path}"))
    return bool(keys)


def _keys_in(text: str) -> set[str]:
    text = text.replace("\0", "").replace("\r", "")  # That makes UTF-16 readable, and line ends alike.
    shaped = [*KEY_SHAPES.findall(text), *_OTHER_SHAPES.findall(text)]
    # Letters mixed with digits tell a value from the name of a variable.
    values = (value for pattern in _ASSIGNED for value in pattern.findall(text))
    assigned = [value for value in values if re.search(r"\d", value) and not value.replace(".", "").isdigit()]
    assigned += [value for pattern in _PASSWORDS for value in pattern.findall(text) if not _LABEL.search(value)]
    return {key for key in (*shaped, *assigned) if not _PLACEHOLDER.search(key)}
