"""Takes a VM and a container through their lives with proxmoxer, and prints what it sees.

Usage: proxmoxer_lifecycle.py HOST:PORT CA_FILE TEMPLATE_FILE, with PVE_API_TOKEN set.
"""
import os
import sys
import time

from proxmoxer import ProxmoxAPI
from proxmoxer.core import ResourceException

address, ca_file, template_file = sys.argv[1:]
token_id, secret = os.environ["PVE_API_TOKEN"].split("=")
user, token_name = token_id.split("!")
api = ProxmoxAPI(address, user=user, token_name=token_name, token_value=secret, verify_ssl=ca_file, timeout=120)
node = api.nodes(api.nodes.get()[0]["node"])


def wait(upid):
    while (status := node.tasks(upid).status.get())["status"] == "running":
        time.sleep(0.05)
    if status["exitstatus"] != "OK":
        sys.exit(f"{upid}: {status['exitstatus']}")


def volumes():
    return sorted(volume["volid"] for volume in node.storage("data").content.get())


def live(guests, disk, create, change):
    vmid = int(api.cluster.nextid.get())
    guest = guests(vmid)
    wait(guests.post(vmid=vmid, **create))
    guest.config.put(digest=guest.config.get()["digest"], **change)
    wait(guest.resize.put(disk=disk, size="2G"))
    config = guest.config.get()
    print("config", *(f"{key}={config[key]!r}" for key in [disk, *change]))
    print("volumes", volumes())

    wait(guest.status.start.post())
    print("started", guest.status.current.get()["status"])
    try:
        guest.delete()
    except ResourceException as refusal:
        print("delete while running", refusal.status_code)
    wait(guest.status.stop.post())
    print("stopped", guest.status.current.get()["status"])

    wait(guest.delete(purge=1))
    print("destroyed", guests.get(), volumes())


with open(template_file, "rb") as template:
    wait(node.storage("local").upload.post(content="vztmpl", filename=template))

live(
    node.qemu,
    "scsi0",
    create={"name": "web", "memory": 64, "scsi0": "data:1", "net0": "virtio,bridge=vmbr0"},
    change={"memory": 128, "tags": "Web,a"},
)
live(
    node.lxc,
    "rootfs",
    create={
        "ostemplate": "local:vztmpl/" + os.path.basename(template_file),
        "rootfs": "data:1",
        "net0": "name=eth0,bridge=vmbr0",
    },
    change={"memory": 128, "mp0": "data:0.5,mp=/srv"},
)
