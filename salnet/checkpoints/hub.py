"""Downloading and publishing checkpoint directories through huggingface_hub."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from salnet._internal.atomic import write_atomically
from salnet.checkpoints.base import Base
from salnet.checkpoints.card import is_salnet_card
from salnet.checkpoints.directory import (
    CARD,
    CONFIG,
    WEIGHTS,
    Checkpoint,
    get_file_path,
    is_salnet_config,
    read_metadata,
    save,
)
from salnet.errors import CheckpointError


def download_checkpoint(
    repo_id: str, revision: str | None = None, token: str | None = None
) -> Path:
    """The cache directory that holds the repository's config and weights, from one commit."""
    from huggingface_hub import hf_hub_download

    try:
        # Downloading by branch name would point the cached branch at an incomplete snapshot.
        info = hf_hub_download(repo_id, CONFIG, revision=revision, token=token, dry_run=True)
        commit = info.commit_hash
        directory = Path(hf_hub_download(repo_id, CONFIG, revision=commit, token=token)).parent
        read_metadata(directory)  # fail before downloading another library's weights
        hf_hub_download(repo_id, WEIGHTS, revision=commit, token=token)
    except CheckpointError:
        raise
    except Exception as error:  # the client propagates its HTTP library's own errors
        raise CheckpointError(f"cannot load {repo_id!r}: {_describe_error(error)}") from error
    references = directory.parent.parent / "refs"
    reference = references / (revision or "main")
    if revision != commit and reference.resolve().is_relative_to(references.resolve()):
        with suppress(OSError):  # a read-only cache
            write_atomically(reference, commit)
    return directory


def download_base(base: Base, token: str | None = None) -> Path:
    """The cached weights file of a Hub base. A cached commit needs no request."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(base.source, WEIGHTS, revision=base.revision, token=token))
    except Exception as error:
        raise CheckpointError(
            f"cannot download the encoder {base.source} ({base.size / 1e6:,.0f} MB): "
            f"{_describe_error(error)}. To use it offline, run `hf download {base.source} "
            f"{WEIGHTS} --revision {base.revision}` while online, or copy the Hub cache from a "
            "machine that did"
        ) from error


def push(
    repo_id: str, checkpoint: Checkpoint, *, private: bool, compact: bool, token: str | None
) -> str:
    """Publish a checkpoint in one commit, and return that commit's URL."""
    with TemporaryDirectory() as directory:
        save(Path(directory), checkpoint, compact=compact)
        return upload_directory(Path(directory), repo_id, private=private, token=token)


def upload_directory(
    directory: Path, repo_id: str, *, private: bool, token: str | None = None
) -> str:
    """Publish only the checkpoint's three files. A card written or edited on the Hub is kept."""
    from huggingface_hub import CommitOperationAdd, HfApi

    api = HfApi(token=token)
    try:
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        info = api.model_info(repo_id)
        if private and not info.private:
            raise CheckpointError(
                "the repository is public; pass private=False (--public) to publish there"
            )
        existing = {file.rfilename for file in info.siblings or []}
        with TemporaryDirectory() as scratch:

            def read_remote_file(name: str) -> bytes:
                path = api.hf_hub_download(repo_id, name, revision=info.sha, cache_dir=scratch)
                return Path(path).read_bytes()

            has_own_config = CONFIG in existing and is_salnet_config(read_remote_file(CONFIG))
            keep_card = CARD in existing and not is_salnet_card(read_remote_file(CARD))
        if not has_own_config and (foreign := sorted(existing & {CONFIG, WEIGHTS})):
            raise CheckpointError(f"its {foreign[0]} was not written by salnet")
        names = (CONFIG, WEIGHTS) if keep_card else (CONFIG, WEIGHTS, CARD)
        paths = [get_file_path(directory, name) for name in names]
        commit = api.create_commit(
            repo_id,
            [CommitOperationAdd(path.name, path) for path in paths if path.exists()],
            commit_message="Add salnet checkpoint",
            parent_commit=info.sha,  # the checks above hold only for this commit
        )
    except Exception as error:
        raise CheckpointError(f"cannot publish {repo_id!r}: {_describe_error(error)}") from error
    return commit.commit_url


def _describe_error(error: BaseException) -> str:
    from huggingface_hub import errors

    # The client reports a failed request for an uncached file as a cache miss.
    wrapped = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
    if isinstance(wrapped, errors.HfHubHTTPError | errors.FileMetadataError):
        error = wrapped
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    descriptions = {
        errors.GatedRepoError: f"the repository is gated; request access on its page, and {log_in}",
        errors.RepositoryNotFoundError: f"no such directory or repository; if private, {log_in}",
        errors.RevisionNotFoundError: "the repository has no such revision",
        errors.LocalEntryNotFoundError: "it is not cached, and the Hub is unreachable",
        errors.EntryNotFoundError: f"not a salnet checkpoint: it needs {CONFIG} and {WEIGHTS}",
    }
    for error_type, description in descriptions.items():
        if isinstance(error, error_type):
            return description
    message = " ".join(str(error).split()) or type(error).__name__
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        hint = "; check the token's permissions and any proxy" if status in (401, 403) else ""
        return f"the Hub answered HTTP {status}{hint}: {error.server_message or message}"
    return message
