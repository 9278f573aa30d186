"""Boots Debian's kernel in Bochs, with copies of some of the host's files, to run one command."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

_BOOT_LOADER = ("/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32")

# Linux does not boot with these features as Bochs 2.7 has them. A panic reboots, by a triple fault.
_KERNEL_ARGUMENTS = (
    "console=ttyS0 quiet mitigations=off clearcpuid=xsaves,xsavec,fsrm,aperfmperf,pku"
    " panic=-1 reboot=triple"
)

_SETTINGS = """
megs: 1024
cpu: model=corei7_icelake_u, ips=200000000, reset_on_triple_fault=0
ata0-master: type=cdrom, path=boot.iso, status=inserted
boot: cdrom
display_library: term
com1: enabled=1, mode=file, dev=console.txt
speaker: enabled=0
sound: driver=dummy
log: bochs.txt
"""

_INIT = """#!/busybox sh
/busybox mount -t proc proc /proc
{command}
echo "exit status $?"
/busybox sleep 1
/busybox poweroff -f
"""

_MOST_SECONDS = 3600


def run(command: Sequence[str], files: Iterable[Path], kernel: Path, scratch: Path) -> bool:
    """Prints the guest's console, and returns whether it said that the command succeeded."""
    disc = scratch / "disc"
    disc.mkdir()
    _write_initramfs(command, files, scratch / "root", disc / "initrd")
    shutil.copy(kernel, disc / "linux")
    for part in _BOOT_LOADER:
        shutil.copy(part, disc)
    (disc / "isolinux.cfg").write_text(f"default linux initrd=initrd {_KERNEL_ARGUMENTS}\n")
    bootable = "-b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table"
    make_iso = f"xorriso -report_about sorry -as mkisofs -o boot.iso {bootable} disc"
    subprocess.run(make_iso.split(), cwd=scratch, check=True)

    (scratch / "bochsrc").write_text(_SETTINGS)
    # Debian's build starts in its debugger, and comes back to it if the guest crashes.
    (scratch / "debugger").write_text("continue\nquit\n")
    emulator = subprocess.run(
        ["bochs", "-q", "-f", "bochsrc", "-rc", "debugger"],
        cwd=scratch,
        env=os.environ | {"TERM": "vt100"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        timeout=_MOST_SECONDS,
        check=False,  # it exits with 1 even after a clean power-off
    )
    console = scratch / "console.txt"
    said = console.read_text(errors="replace") if console.exists() else emulator.stderr
    print(said)
    return "exit status 0" in said.splitlines()


def _write_initramfs(command: Sequence[str], files: Iterable[Path], root: Path, to: Path) -> None:
    (root / "proc").mkdir(parents=True)
    for file in files:
        copy = root / file.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, copy)  # with its time, which keeps compiled Python valid
    shutil.copy("/bin/busybox", root)
    (root / "init").write_text(_INIT.format(command=shlex.join(command)))
    (root / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    pack = ["cpio", "--quiet", "--create", "--format=newc", f"--file={to}"]
    subprocess.run(pack, cwd=root, input=names, text=True, check=True)
