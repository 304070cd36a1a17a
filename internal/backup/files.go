package backup

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
)

// stage writes a synced file of mode 600 beside path, and returns its name.
func stage(path string, write func(io.Writer) error) (string, error) {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return "", err
	}
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

// publish gives a staged file its name, durably.
func publish(staged, path string) error {
	if err := os.Rename(staged, path); err != nil {
		return errors.Join(err, os.Remove(staged))
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func replaceFile(path string, write func(io.Writer) error) error {
	staged, err := stage(path, write)
	if err != nil {
		return err
	}
	return publish(staged, path)
}

func readFile(path string) (*archive, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readArchive(file)
}

// setAccess gives a file its mode and, as root, its owner. That goes by name, since ids differ between hosts.
func setAccess(path string, header tar.Header) error {
	if os.Geteuid() == 0 {
		uid, gid, err := ownerOf(header)
		if err != nil {
			return fmt.Errorf("%w; install the pve-orchestrator package first, or add that account", err)
		}
		if err := os.Lchown(path, uid, gid); err != nil {
			return err
		}
	}
	return os.Chmod(path, header.FileInfo().Mode()&^os.ModeSetuid)
}

func ownerOf(header tar.Header) (uid, gid int, err error) {
	uid, gid = header.Uid, header.Gid
	if header.Uname != "" {
		owner, err := user.Lookup(header.Uname)
		if err != nil {
			return 0, 0, err
		}
		uid, _ = strconv.Atoi(owner.Uid) // Always a number on Unix.
	}
	if header.Gname != "" {
		group, err := user.LookupGroup(header.Gname)
		if err != nil {
			return 0, 0, err
		}
		gid, _ = strconv.Atoi(group.Gid)
	}
	return uid, gid, nil
}
