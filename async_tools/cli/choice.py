import argparse

from .application import Application
from .own_app import OwnApp
from .sample_shop import SampleShop


def choose_application(args: argparse.Namespace) -> Application:
    """Call it before the event loop starts: a module may run one of its own as it is imported."""
    if args.app:
        return OwnApp(args.app)
    return SampleShop(getattr(args, "db", None), getattr(args, "journal", None))
