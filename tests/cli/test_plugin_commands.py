from tests.installs import put_plugin

PLUGIN = '''
import sys
print("loaded", file=sys.stderr)

def greet(name: str) -> None:
    """Say hello."""
    print(f"hello, {name}")
'''
COMMANDS = """[streamkit.commands]
greet = streamkit_polite:greet
run = streamkit_polite:greet
broken = streamkit_polite:absent
"""


def test_a_plugins_command_is_loaded_only_when_it_is_wanted(folder):
    env = put_plugin(folder, "polite", PLUGIN)
    folder.write("site/streamkit_polite-1.0.dist-info/entry_points.txt", COMMANDS)
    assert folder.streamkit("greet", "you", env=env).stdout == "hello, you\n"
    listing = folder.streamkit("--help", env=env)
    assert "Say hello." in listing.stdout and listing.stdout.count("Say hello.") == 1
    assert "'broken' of streamkit_polite is left out" in listing.stderr
    assert "'run' of streamkit_polite is left out: another command has that name" in listing.stderr
    assert folder.streamkit("run", "--help", env=env).stderr == ""


LINGERING = """
import atexit, threading

left_open = open("greeted.txt", "w")

def greet(name: str) -> None:
    left_open.write(name)
    atexit.register(print, "at exit", end="")
    threading.Timer(0.1, print, ["on a thread"]).start()
"""


def test_a_command_ends_only_after_its_threads_exit_functions_and_open_files(folder):
    env = put_plugin(folder, "polite", LINGERING) | {"PYTHONUNBUFFERED": ""}
    folder.write("site/streamkit_polite-1.0.dist-info/entry_points.txt", COMMANDS)
    assert folder.streamkit("greet", "you", env=env).stdout == "on a thread\nat exit"
    assert (folder.path / "greeted.txt").read_text() == "you"
