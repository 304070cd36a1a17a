package qemu

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
)

// Convert writes the disk that an image holds into a raw file, which must exist, be large enough and hold only zeros.
func Convert(ctx context.Context, image, format, target string) error {
	if err := checkSelfContained(ctx, image, format); err != nil {
		return err
	}
	_, err := runImageProgram(ctx, "convert", "-n", "--target-is-zero", "-f", format, "-O", "raw", image, target)
	return err
}

// checkSelfContained refuses an image that would copy other files of this machine into a guest.
func checkSelfContained(ctx context.Context, image, format string) error {
	text, err := runImageProgram(ctx, "info", "--output=json", "-f", format, image)
	if err != nil {
		return err
	}
	var info struct {
		Backing  string `json:"backing-filename"`
		Specific struct {
			Data struct {
				DataFile string `json:"data-file"`
				Extents  []struct{ Filename string }
			}
		} `json:"format-specific"`
	}
	if err := json.Unmarshal(text, &info); err != nil {
		return fmt.Errorf("read what %s says of %s: %w", imageProgram, image, err)
	}
	others := []string{info.Backing, info.Specific.Data.DataFile}
	for _, extent := range info.Specific.Data.Extents {
		others = append(others, extent.Filename)
	}
	for _, other := range others {
		if other != "" && other != image {
			return fmt.Errorf("the image refers to the file %s; make it whole with %s convert", other, imageProgram)
		}
	}
	return nil
}

func runImageProgram(ctx context.Context, args ...string) ([]byte, error) {
	// The child's death signal follows the thread that started it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var complaint bytes.Buffer
	command := exec.CommandContext(ctx, imageProgram, args...)
	command.Stderr, command.SysProcAttr = &complaint, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w: %s", imageProgram, args[0], err, strings.TrimSpace(complaint.String()))
	}
	return out, nil
}
