"""Record which manual-only skills the user has started, so that a model can use no others."""

import hmac

from skillkit.skill.model import Skill

_HANDLE_SEPARATOR = "@"


class Activations:
    """The manual-only skills that the user has started.

    Without a `signing_key`, they are stored in memory, which suits one user. With one, nothing is
    stored: the user's prompt carries a signed handle, which any process with the key can verify.
    """

    def __init__(self, signing_key: str | None = None) -> None:
        self._signing_key = signing_key
        self._skill_ids: set[str] = set()

    def activate_skill(self, skill: Skill) -> str:
        """Start `skill`, and return the `name` argument with which a model can then use it."""
        if self._signing_key:
            return self._create_handle(skill.id, self._signing_key)
        self._skill_ids.add(skill.id)
        return skill.id

    def get_skill_id(self, name: str) -> str | None:
        """Return the id of the started skill that the argument `name` refers to, or None."""
        if not self._signing_key:
            return name if name in self._skill_ids else None
        skill_id = name.rpartition(_HANDLE_SEPARATOR)[0]
        expected_handle = self._create_handle(skill_id, self._signing_key)
        return skill_id if hmac.compare_digest(name.encode(), expected_handle.encode()) else None

    @staticmethod
    def _create_handle(skill_id: str, signing_key: str) -> str:
        key = signing_key.encode(errors="surrogateescape")
        signature = hmac.digest(key, f"activation {skill_id}".encode(), "sha256")
        return f"{skill_id}{_HANDLE_SEPARATOR}{signature[:8].hex()}"
