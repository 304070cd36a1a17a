"""Keeps who owns a volume's files, by name, when the accounts get other ids.

Each volume has a record of the name behind each id. An id never stands for two
names: before files move to an id the record lists it, and until they have all
left one the record keeps it. So any image can go on after a power cut.
"""
import errno
import hashlib
import json
import os
import re
import stat
import struct
import sys
import zlib

HOME = "/var/lib/pve-operator-guest"
BOOTS = "/run/pve-operator-guest/boots"
INSTANCE = "/var/lib/cloud/instance"
ATTRIBUTE = "trusted.pve-operator.owners"
FIRST_REGULAR = 1000  # accounts below this id are the system's
FIRST_SPARE = 2000000000  # ids from here on hold files whose owner has no account
KINDS = ("user", "group")
ACLS = ("system.posix_acl_access", "system.posix_acl_default")
ACL_TAGS = {"user": 2, "group": 8}


def say(text):
    print("pve-operator: " + text, file=sys.stderr)


def read(path):
    try:
        with open(path, errors="surrogateescape", encoding="utf-8") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def write(path, text):
    with open(path + ".new", "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    os.rename(path + ".new", path)


def entries(path):
    """Returns the lines of passwd or group by id. Root is left out, and of several names the first counts."""
    found = {}
    for line in read(path).split("\n"):
        fields = line.split(":")
        if len(fields) > 3 and fields[2].isdigit() and int(fields[2]):
            found.setdefault(int(fields[2]), fields)
    return found


def accounts():
    """Returns {kind: {id: row}}. A row is a name; a system user's also has its group, home and shell."""
    groups = {gid: fields[:1] for gid, fields in entries("/etc/group").items()}
    users = {}
    for uid, fields in entries("/etc/passwd").items():
        users[uid] = fields[:1]
        if uid < FIRST_REGULAR and len(fields) == 7 and fields[3].isdigit():
            users[uid] += groups.get(int(fields[3]), ["root"]) + fields[5:]
    return {"user": users, "group": groups}


def ids_by_name(rows):
    return {row[0]: number for number, row in rows.items()}


def origin():
    """Returns a hash of what decides the ids of the regular accounts that cloud-init makes on this boot disk."""
    path = HOME + "/origin"
    if not read(path):
        regular = [sorted(item for item in accounts()[kind].items() if item[0] >= FIRST_REGULAR) for kind in KINDS]
        # The vendor data's first part is this script, which makes no regular account.
        vendor = re.split(r"\n--pve-operator-\w+", read(INSTANCE + "/vendor-data.txt"))[2:]
        data = [read(INSTANCE + "/user-data.txt"), vendor]
        write(path, hashlib.sha256(json.dumps([regular, data]).encode()).hexdigest()[:16])
    return read(path)


def attribute(target, name):
    try:
        return os.getxattr(target, name)
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.ENOTSUP):
            return b""
        raise


def acl_entries(value):
    return struct.iter_unpack("<HHI", value[4:])


def files(root):
    """Yields each file of a volume, as a status and a name that a service cannot point elsewhere meanwhile."""
    def raise_unless_gone(error):
        if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
            raise error

    yield os.stat(root), root
    for _, folders, others, parent in os.fwalk(root, onerror=raise_unless_gone):
        for name in folders + others:
            try:
                fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
            except FileNotFoundError:
                continue
            yield os.fstat(fd), "/proc/self/fd/%d" % fd
            os.close(fd)


def ids_in_use(root):
    used = {kind: set() for kind in KINDS}
    for status, file in files(root):
        used["user"].add(status.st_uid)
        used["group"].add(status.st_gid)
        for acl in ACLS if stat.S_ISDIR(status.st_mode) else ACLS[:1]:
            for tag, _, number in acl_entries(attribute(file, acl)):
                for kind in KINDS:
                    if tag == ACL_TAGS[kind]:
                        used[kind].add(number)
    return used


def change_owner(root, kind, old, new):
    for status, file in files(root):
        if old == (status.st_uid if kind == "user" else status.st_gid):
            # chown clears set-id bits and capabilities.
            capabilities = attribute(file, "security.capability")
            os.chown(file, *((new, -1) if kind == "user" else (-1, new)))
            if status.st_mode & (stat.S_ISUID | stat.S_ISGID):
                os.chmod(file, stat.S_IMODE(status.st_mode))
            if capabilities:
                os.setxattr(file, "security.capability", capabilities)
        for acl in ACLS if stat.S_ISDIR(status.st_mode) else ACLS[:1]:
            value = attribute(file, acl)
            rules = {(tag, number): rights for tag, rights, number in acl_entries(value)}
            if (ACL_TAGS[kind], old) in rules:
                rules[ACL_TAGS[kind], new] = rules.pop((ACL_TAGS[kind], old))
                packed = [struct.pack("<HHI", tag, rules[tag, number], number) for tag, number in sorted(rules)]
                os.setxattr(file, acl, value[:4] + b"".join(packed))
    os.sync()


class Record:
    """A volume's record: a file among its state, or else an attribute of its root, which adds nothing to see."""

    def __init__(self, root):
        self.root, self.path = root, None
        state = root + "/.pve-operator"
        if os.path.lexists(state):
            status = os.lstat(state)
            if status.st_uid == 0 and status.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700 and os.path.isdir(state + "/private"):
                self.path = state + "/private/owners.json"
        self.text = read(self.path) if self.path else ""
        if not self.text and attribute(root, ATTRIBUTE):
            self.text = zlib.decompress(attribute(root, ATTRIBUTE)).decode()
        stored = json.loads(self.text or "{}")
        self.boot, self.origin = stored.get("boot"), stored.get("origin")
        self.rows = {kind: {int(number): row for number, row in stored.get(kind, {}).items()} for kind in KINDS}

    def store(self):
        text = json.dumps(dict(self.rows, boot=self.boot, origin=self.origin), sort_keys=True, separators=",:")
        if text == self.text:
            return
        if self.path:
            write(self.path, text)
        else:
            os.setxattr(self.root, ATTRIBUTE, zlib.compress(text.encode(), 9))
        fd = os.open(os.path.dirname(self.path or self.root + "/"), os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)
        self.text = text

    def move(self, kind, old, new):
        rows = self.rows[kind]
        say("the files of %s %s go from id %d to %d" % (kind, rows[old][0], old, new))
        rows[new] = rows[old]
        self.store()
        change_owner(self.root, kind, old, new)
        del rows[old]
        self.store()

    def spare(self, kind):
        return max([FIRST_SPARE - 1] + [n for n in self.rows[kind] if n < 2**31 - 1]) + 1

    def move_all(self, kind, targets):
        """Moves the files of each id to its target, or to a spare id for None."""
        rows = self.rows[kind]
        pending = {old: new for old, new in targets.items() if old != new}
        while pending:
            free = [old for old, new in pending.items() if new not in rows or rows[new][0] == rows[old][0]]
            old = min(free or [old for old in pending if old in pending.values()])
            new = pending.pop(old)
            if not free:  # The ids are swapped, so one steps aside.
                pending[self.spare(kind)], new = new, None
            self.move(kind, old, new or self.spare(kind))


def add_account(kind, number, row):
    """Makes a system account that owns files, so that the package which is installed later finds it with their id."""
    import subprocess

    if row[0] in ids_by_name(accounts()[kind]) or row[0].startswith("#"):
        return
    command = ["groupadd", "--system"]
    if kind == "user":
        if len(row) != 4:
            return
        if row[1] != "root":
            add_account("group", number, row[1:2])
        command = ["useradd", "--system", "--no-create-home", "--gid", row[1], "--home-dir", row[2], "--shell", row[3]]
    if number not in accounts()[kind]:
        command += ["--uid" if kind == "user" else "--gid", str(number)]
    say("making the %s %s, which owns files but is not in this image" % (kind, row[0]))
    subprocess.call(command + ["--", row[0]])


def may_stay(record, taken, number):
    """Tells whether the files of an account that does not exist yet can keep their id.

    cloud-init is about to make its accounts. Unless they will get the ids they had, the files wait on a spare one.
    """
    return number >= FIRST_SPARE or (number not in taken and record.origin == origin())


def fits(record, now):
    """Tells whether all recorded ids are right as they are, so that no file has to be looked at."""
    for kind in KINDS:
        ids = ids_by_name(now[kind])
        for number, row in record.rows[kind].items():
            if row[0] in ids:
                if ids[row[0]] != number:
                    return False
            elif number < FIRST_REGULAR or row[0].startswith("#") or not may_stay(record, now[kind], number):
                return False
    return True


def take_over(record):
    """Fits a volume that comes from another boot disk to this one's accounts, before any service runs."""
    if fits(record, accounts()):
        return
    say("the accounts have changed, so the owner of each file on volume %s is read" % os.path.basename(record.root))
    used = ids_in_use(record.root)
    for kind in reversed(KINDS):
        # An id without a name is listed as "#id", so that its files never merge with an account's.
        rows = record.rows[kind] = {n: record.rows[kind].get(n, ["#%d" % n]) for n in used[kind] if n}
        for number in sorted(rows):
            if number < FIRST_REGULAR:
                add_account(kind, number, rows[number])
    now = accounts()
    for kind in KINDS:
        rows, ids, targets = record.rows[kind], ids_by_name(now[kind]), {}
        for number, row in rows.items():
            if row[0] in ids:
                targets[number] = ids[row[0]]
            elif not row[0].startswith("#"):
                targets[number] = number if may_stay(record, now[kind], number) else None
        taken = set(targets.values())
        for number, row in rows.items():
            if number not in targets:
                former = int(row[0][1:])
                targets[number] = former if former not in taken else None if number == former else number
        record.move_all(kind, targets)


def follow(record):
    """Follows the accounts of a running system. An id that it has given to a new name takes its files along."""
    now = accounts()
    for kind in KINDS:
        rows, ids = record.rows[kind], ids_by_name(now[kind])
        for number in [n for n, row in rows.items() if row[0] not in ids and n in now[kind]]:
            del rows[number]
        record.move_all(kind, {n: ids[row[0]] for n, row in rows.items() if row[0] in ids})


def update(record):
    now = accounts()
    for kind in KINDS:
        rows = record.rows[kind] = {n: row for n, row in record.rows[kind].items() if row[0] != "#%d" % n}
        for number, row in now[kind].items():
            if rows.get(number, row)[0] == row[0]:
                rows[number] = row
    record.boot, record.origin = read(HOME + "/boot").strip(), origin()
    try:
        record.store()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.E2BIG):
            raise
        say("%s has no room for the record of its files' owners" % record.root)


def main(verb, *roots):
    if verb == "recorded":
        print("yes" if Record(roots[0]).text else "no")
        return
    origin()
    for root in roots:
        record = Record(root)
        if verb == "boot" and record.boot not in read(BOOTS).split():
            take_over(record)
        else:
            follow(record)
        update(record)


main(*sys.argv[1:])
