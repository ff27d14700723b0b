from tests.cli.conftest import check, command, fork_server

__all__ = ["check", "command", "fork_server"]
