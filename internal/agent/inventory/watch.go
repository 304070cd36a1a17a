package inventory

import (
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/fsnotify/fsnotify"
	"github.com/prometheus/client_golang/prometheus"

	"pve-operator/internal/agent/pmxcfs"
	"pve-operator/internal/image"
)

// maxTouched is the number of changed files past which a scan is cheaper.
const maxTouched = 4096

// watcher collects the names that inotify reports in one storage.
type watcher struct {
	folders map[string]image.Use // by path
	// paths holds the folders and their parents within the storage, which are
	// watched so that a folder that is made later is noticed.
	paths     map[string]bool
	wake      notifier
	overflows prometheus.Counter
	notify    *fsnotify.Watcher

	mu        sync.Mutex
	touched   map[place]struct{}
	lostTrack bool
}

func newWatcher(config pmxcfs.Storage, wake notifier, overflows prometheus.Counter) *watcher {
	w := &watcher{folders: map[string]image.Use{}, paths: map[string]bool{}, wake: wake, overflows: overflows, touched: map[place]struct{}{}}
	for _, f := range config.Folders {
		if f.Content == pmxcfs.Snippets {
			continue
		}
		w.folders[filepath.Join(config.Path, f.Dir)] = f.Content
		w.paths[config.Path] = true
		for dir := f.Dir; dir != "."; dir = filepath.Dir(dir) {
			w.paths[filepath.Join(config.Path, dir)] = true
		}
	}
	return w
}

// watch starts watching what exists now. It can be repeated.
func (w *watcher) watch() error {
	if w.notify == nil && len(w.paths) > 0 {
		notify, err := fsnotify.NewWatcher()
		if err != nil {
			return err
		}
		w.notify = notify
		go w.collect(notify)
	}
	// Parents first: a child that is made meanwhile is then either reported or found.
	for _, path := range slices.Sorted(maps.Keys(w.paths)) {
		if err := w.notify.Add(path); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return err
		}
	}
	return nil
}

func (w *watcher) close() {
	if w.notify != nil {
		_ = w.notify.Close()
		w.notify = nil
	}
}

// take returns the files touched since the last call, and whether there may be others.
func (w *watcher) take() (touched map[place]struct{}, lostTrack bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	touched, lostTrack = w.touched, w.lostTrack
	w.touched, w.lostTrack = map[place]struct{}{}, false
	return touched, lostTrack
}

func (w *watcher) collect(notify *fsnotify.Watcher) {
	var ignored string // a file that is being written raises one event after another
	for {
		select {
		case event, open := <-notify.Events:
			if !open {
				return
			}
			if event.Name != ignored && !w.note(filepath.Clean(event.Name)) {
				ignored = event.Name
			}
		case err, open := <-notify.Errors:
			if !open {
				return
			}
			if errors.Is(err, fsnotify.ErrEventOverflow) {
				w.overflows.Inc()
			}
			w.mu.Lock()
			w.lostTrack = true
			w.mu.Unlock()
			w.wake.notify()
		}
	}
}

func (w *watcher) note(path string) (ofConcern bool) {
	content, inFolder := w.folders[filepath.Dir(path)]
	at := place{content, filepath.Base(path)}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch _, noted := w.touched[at]; {
	case w.paths[path], len(w.touched) >= maxTouched:
		w.lostTrack = true
	case noted:
		return true
	case inFolder && isRelevant(at.name):
		w.touched[at] = struct{}{}
	default:
		return false
	}
	w.wake.notify()
	return true
}
