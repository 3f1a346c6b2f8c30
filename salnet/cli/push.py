"""Publish a checkpoint and its card on the Hugging Face Hub."""

from argparse import ArgumentParser, Namespace

import salnet


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model name, directory or Hub repository")
    parser.add_argument("repo", metavar="REPO", help="user/repo; created if it does not exist")
    parser.add_argument(
        "--public", action="store_true", help="create a public repository, or push to one"
    )


def run(args: Namespace) -> int:
    from salnet.checkpoints.directory import read_metadata
    from salnet.checkpoints.hub import upload_directory
    from salnet.checkpoints.record import compute_weights_hash
    from salnet.zoo.sources import resolve_checkpoint

    directory = resolve_checkpoint(args.model)
    model = salnet.from_pretrained(directory)  # publish only what loads
    metadata = read_metadata(directory)
    if metadata.base or metadata.record.get("digest") != compute_weights_hash(model.state_dict()):
        # Its file omits tensors, or its card describes other weights.
        print(model.push_to_hub(args.repo, private=not args.public))
    else:
        print(upload_directory(directory, args.repo, private=not args.public))
    return 0
