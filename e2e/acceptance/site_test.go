package acceptance

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pve-operator/internal/pve"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox/sandboxtest"
)

const prefix = "PVE_ACCEPTANCE_"

// site is where the scenarios run, and all that they may use there.
type site struct {
	url, caFile string
	token       pve.Token
	node        string
	pveDir      string
	vmids       vmids
	// otherStorage is empty if nothing is to be moved between storages.
	storage, otherStorage, imageStorage string
	// snapshotStorage is for the guests of which storage takes no snapshot, and may be empty.
	snapshotStorage string
	bridge          string
	programs        string
	// limited gives the orchestrator rights on the run's own pool only.
	limited bool
	// allowSystem gives it Sys.Modify, which a privileged container needs.
	allowSystem bool

	// stayUp must outlast a guest's boot: before that it neither fails nor hears a shutdown.
	stayUp   time.Duration
	patience time.Duration
	parallel int

	// simulator is nil on a real node.
	simulator *pvesim.Cluster
}

// name is that of the installation, its pool and its image files.
func (s site) name() string { return "acceptance-" + strconv.Itoa(s.vmids.first) }

// storages returns those that may hold the guests' volumes.
func (s site) storages() (names []string) {
	for _, name := range []string{s.storage, s.otherStorage, s.snapshotStorage} {
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// vmids is the caller's range. The first half is for guests, and a quarter each
// for holders and staging guests.
type vmids struct{ first, last int }

const fewestVMIDs = 60

func (v vmids) holds(vmid int) bool { return vmid >= v.first && vmid <= v.last }
func (v vmids) quarter() int        { return (v.last - v.first + 1) / 4 }
func (v vmids) holders() int        { return v.first + 2*v.quarter() }
func (v vmids) stagings() int       { return v.first + 3*v.quarter() }

func parseVMIDs(text string) (vmids, error) {
	from, to, _ := strings.Cut(text, "-")
	first, errFirst := strconv.Atoi(from)
	last, errLast := strconv.Atoi(to)
	if errFirst != nil || errLast != nil || first < 100 || last > 999_999_999 || last-first+1 < fewestVMIDs {
		return vmids{}, fmt.Errorf("%q is not a range of at least %d vmids, such as 9000-9099", text, fewestVMIDs)
	}
	return vmids{first, last}, nil
}

// settings reads variables, and gathers all that is wrong with them.
type settings struct {
	unread map[string]string
	errs   []error
}

func newSettings(environ []string) *settings {
	s := &settings{unread: map[string]string{}}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		if name, ours := strings.CutPrefix(name, prefix); ours && value != "" {
			s.unread[name] = strings.TrimSpace(value)
		}
	}
	return s
}

func (s *settings) optional(name, otherwise string) string {
	defer delete(s.unread, name)
	return cmp.Or(s.unread[name], otherwise)
}

func (s *settings) required(name string) string {
	value := s.optional(name, "")
	if value == "" {
		s.errs = append(s.errs, fmt.Errorf("%s%s is not set", prefix, name))
	}
	return value
}

func parsed[T any](s *settings, name, text string, parse func(string) (T, error)) T {
	value, err := parse(text)
	if err != nil && text != "" {
		s.errs = append(s.errs, fmt.Errorf("%s%s: %w", prefix, name, err))
	}
	return value
}

func realSite(s *settings) (site, error) {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	self, err := os.Executable()
	s.errs = append(s.errs, err)
	pveDir := s.optional("PVE_DIR", "/etc/pve")
	here := site{
		url:             s.required("URL"),
		token:           pve.Token(s.required("TOKEN")),
		vmids:           parsed(s, "VMIDS", s.required("VMIDS"), parseVMIDs),
		storage:         s.required("STORAGE"),
		imageStorage:    s.required("IMAGE_STORAGE"),
		otherStorage:    s.optional("OTHER_STORAGE", ""),
		snapshotStorage: s.optional("SNAPSHOT_STORAGE", ""),
		bridge:          s.optional("BRIDGE", "vmbr0"),
		node:            s.optional("NODE", host),
		pveDir:          pveDir,
		caFile:          s.optional("CA_FILE", filepath.Join(pveDir, "pve-root-ca.pem")),
		programs:        filepath.Dir(self), // "make acceptance" puts them beside the test.
		limited:         parsed(s, "LIMIT_TO_POOL", s.optional("LIMIT_TO_POOL", "0"), strconv.ParseBool),
		allowSystem:     parsed(s, "ALLOW_SYSTEM", s.optional("ALLOW_SYSTEM", "0"), strconv.ParseBool),
		stayUp:          parsed(s, "BOOT_TIME", s.optional("BOOT_TIME", "10s"), time.ParseDuration),
		patience:        parsed(s, "TIMEOUT", s.optional("TIMEOUT", "5m"), time.ParseDuration),
		parallel:        max(1, parsed(s, "PARALLEL", s.optional("PARALLEL", "3"), strconv.Atoi)),
	}
	for name := range s.unread {
		s.errs = append(s.errs, fmt.Errorf("%s%s is no setting", prefix, name))
	}
	return here, errors.Join(s.errs...)
}

func chooseSite(t *testing.T) site {
	variables := newSettings(os.Environ())
	if len(variables.unread) == 0 {
		return simulatedSite(t)
	}
	here, err := realSite(variables)
	if err != nil {
		t.Fatalf("%v\ndocs/testing.md lists the settings", err)
	}
	if _, err := os.Stat(filepath.Join(here.programs, "guestinit")); err != nil {
		t.Skipf("%s variables are set, and only \"make acceptance\" runs on a real cluster", prefix)
	}
	return here
}

var (
	simulatedRelease = flag.String("release", string(pvesim.Release9), "the release that the simulator plays: 9.2 or 8.4")
	simulatedStorage = flag.String("storage", "data", "the simulator's storage to use: data, local-lvm, local-zfs or ceph")
	simulatedSystem  = flag.Bool("allow-system", false, "run init with --allow system on the simulator")
)

// simulatedSite has a stranger's guest on either side of the range.
func simulatedSite(t *testing.T) site {
	dir := t.TempDir()
	cluster, err := pvesim.Start(pvesim.Options{Dir: dir, Release: pvesim.Release(*simulatedRelease), Storages: pvesim.BlockStorages(), PostStopTime: 20 * time.Second})
	must(t, err)
	t.Cleanup(cluster.Close)
	cluster.Race(50)
	// All scenarios run at once, and so need more staging guests than fewestVMIDs has room for.
	here := site{
		url: cluster.URL(), caFile: filepath.Join(dir, "ca.pem"), token: pve.Token(cluster.Token(pvesim.AdminToken)),
		node: "pve1", vmids: vmids{9000, 9199},
		storage: *simulatedStorage, otherStorage: "fast", snapshotStorage: "local-zfs", imageStorage: "local", bridge: "vmbr0",
		programs: sandboxtest.Programs(t), stayUp: time.Second, patience: sandboxtest.Patience, parallel: len(scenarios),
		allowSystem: *simulatedSystem, simulator: cluster,
	}
	here.pveDir, err = cluster.EtcDir(here.node)
	must(t, err)
	must(t, os.WriteFile(here.caFile, cluster.CertificatePEM(), 0o644))
	for _, vmid := range []int{here.vmids.first - 1, here.vmids.last + 1} {
		config := fmt.Sprintf("scsi0: data:%[1]d/vm-%[1]d-disk-0.raw,size=1G\n", vmid)
		must(t, cluster.Seed(pvesim.Seed{VMID: vmid, Config: config, Running: true, Volumes: true}))
	}
	return here
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestHalfSetVariablesNeverFallBackToTheSimulator(t *testing.T) {
	_, err := realSite(newSettings([]string{prefix + "VMIDS=100-110", prefix + "STORGE=data", prefix + "TIMEOUT=5"}))
	for _, want := range []string{"URL is not set", "_STORAGE is not set", "at least 60 vmids", "STORGE is no setting", "TIMEOUT: "} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error lacks %q: %v", want, err)
		}
	}
}
