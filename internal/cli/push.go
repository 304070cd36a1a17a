package cli

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"pve-operator/api"
	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
	"pve-operator/internal/cli/display"
	"pve-operator/internal/clock"
	"pve-operator/internal/image"
)

func init() { register(groupAct, pushCommand) }

const (
	// A grant ends when its agent stops, so an agent that restarts has to be asked again.
	pushAttempts = 5
	pushPause    = 2 * time.Second
)

// pushed is what push prints as JSON or YAML.
type pushed struct {
	Digest image.Digest `json:"digest"`
	Node   string       `json:"node"`
	Volume string       `json:"volume"`
	Images []string     `json:"images"`
}

func pushCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "push FILE",
		Short: "Deliver an image file to the cluster, and print its digest",
		Long: `Send an image file to one node's agent over HTTPS, and print its digest. Other
nodes get it from there when they need it. A push that was cut off goes on where
it stopped, and no file is overwritten.`,
		Example: "  digest=$(pvectl push web-1.4.0.qcow2)\n  pvectl wait --digest \"$digest\"",
	}
	var request api.PushRequest
	flags := cmd.Flags()
	flags.StringVar(&request.Name, "name", "", "the name that the file is to have (default: its own)")
	flags.StringVar(&request.Node, "node", "", "the node to deliver it to (default: any)")
	flags.StringVar(&request.Storage, "storage", "", "the storage to put it on (default: its Image's, else a shared one, else any)")
	output := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "-" {
			return usageError(cmd, "give the path of one file")
		}
		request.Name = cmp.Or(request.Name, filepath.Base(args[0]))
		result, err := pushFile(cmd.Context(), a, args[0], request)
		if err != nil {
			return err
		}
		if len(result.Images) == 0 {
			a.notes([]string{"no Image matches " + request.Name + " yet"})
		}
		result.Images = list(result.Images)
		return a.print(*output, result, func() { a.Out.Linef("%s", result.Digest) })
	}
	return cmd
}

func pushFile(ctx context.Context, a *App, path string, request api.PushRequest) (pushed, error) {
	// Opening a pipe would wait for its writer.
	switch info, err := os.Stat(path); {
	case err != nil:
		return pushed{}, err
	case !info.Mode().IsRegular():
		return pushed{}, fmt.Errorf("%s is not a regular file; save the image to one, since it is read twice", path)
	case info.Size() == 0:
		return pushed{}, fmt.Errorf("%s is empty; check the step that made it", path)
	}
	if _, err := a.Conn(); err != nil {
		return pushed{}, err
	}
	file, err := os.Open(path)
	if err != nil {
		return pushed{}, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	sum := sha256.New()
	if request.Size, err = io.Copy(sum, file); err != nil {
		return pushed{}, err
	}
	request.Digest = image.DigestOf([sha256.Size]byte(sum.Sum(nil)))

	for attempt := 1; ; attempt++ {
		result, err := pushOnce(ctx, a, file, request)
		if err == nil || attempt == pushAttempts || !isRetryablePush(err, attempt) {
			return result, err
		}
		a.Err.Linef("%v; trying again", err)
		if !clock.Sleep(ctx, pushPause) {
			return pushed{}, err
		}
	}
}

// errSending marks a failure on the way to the agent.
var errSending = errors.New("send")

func isRetryablePush(err error, attempt int) bool {
	if !errors.Is(err, errSending) {
		return attempt > 1 && refusedWith(err, api.CodeUnavailable)
	}
	refusal, refused := errors.AsType[*bus.AgentError](err)
	return !refused || refusal.Code == bus.AgentUnavailable || refusal.Code == bus.AgentCanceled
}

func pushOnce(ctx context.Context, a *App, file io.ReaderAt, request api.PushRequest) (pushed, error) {
	reply, err := call[api.PushReply](ctx, a, api.VerbPush, request)
	if err != nil {
		return pushed{}, err
	}
	result := pushed{Digest: request.Digest, Node: reply.Node, Volume: reply.Volume, Images: reply.Images}
	if reply.Grant == nil {
		a.Err.Linef("%s is on %s already", reply.Volume, reply.Node)
		return result, nil
	}
	meter := &pushMeter{progress: a.newProgress(), what: request.Name + " to " + reply.Node, total: request.Size}
	stored, err := transfer.Push(ctx, *reply.Grant, file, meter.show)
	meter.stop()
	switch {
	case err != nil:
		return pushed{}, fmt.Errorf("%w %s: %w", errSending, meter.what, err)
	case stored.Rejection != nil:
		return pushed{}, fmt.Errorf("the agent on %s rejects %s: %w", reply.Node, stored.Volume, stored.Rejection)
	}
	result.Volume = stored.Volume
	a.Err.Linef("sent %s to %s on %s", display.Bytes(request.Size), stored.Volume, reply.Node)
	return result, nil
}

// pushMeter is called from the HTTP client's goroutine, which may outlast the request.
type pushMeter struct {
	mu       sync.Mutex
	progress *display.Progress
	what     string
	total    int64
	shown    time.Time
}

func (m *pushMeter) show(sent int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.progress != nil && time.Since(m.shown) > time.Second/5 {
		m.shown = time.Now()
		m.progress.Show(fmt.Sprintf("sending %s: %s of %s", m.what, display.Bytes(sent), display.Bytes(m.total)))
	}
}

func (m *pushMeter) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.progress.Clear()
	m.progress = nil
}
