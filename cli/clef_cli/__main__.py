"""For launchers that take a module, such as `torchrun -m clef_cli fit`."""

from clef_cli.main import main

main()
