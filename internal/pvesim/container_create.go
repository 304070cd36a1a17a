package pvesim

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

const shortestPassword = 5

// containerCreateParams are the parameters of a create that are no options.
var containerCreateParams = schema{
	"vmid": vmidField.required(), "ostemplate": text().upTo(255).required(), "storage": storageField, "pool": text(),
	"password": text(), "ssh-public-keys": text(), "ignore-unpack-errors": boolean(), "bwlimit": number().atLeast(0),
	"restore": boolean(), "force": boolean(), "unique": boolean().requires("restore"),
	"start": boolean(), "ha-managed": boolean().since9(), "unprivileged": boolean(),
}

func init() {
	handle("POST "+containersRoute, containerOptions.with(containerCreateParams), nil, (*Cluster).createContainer)
}

// containerBuild is a create or a restore.
type containerBuild struct {
	*request
	// options and mounts are what the request sets.
	options, mounts params
	restore         bool
	unprivileged    bool
	// replaced is the container that a forced restore overwrites, or nil.
	replaced *guest
	// backup is set when the archive is one that the simulator made.
	backup *archive
	// removeOnFailure is false while a replaced container is still whole.
	removeOnFailure bool
	made            []*volume
}

func (c *Cluster) createContainer(r *request) (any, error) {
	b := newContainerBuild(r)
	for _, check := range []func() error{b.checkRequest, b.checkAccess, b.checkStorages} {
		if err := check(); err != nil {
			return nil, err
		}
	}
	g := cmp.Or(b.replaced, &guest{id: r.vmid, kind: kindContainer, node: r.node})
	edit := &containerEdit{r.worker, newGuestFile(nil), g, map[string]string{}}
	if err := edit.change(containerChange{set: b.options}); err != nil {
		return nil, err
	}
	if b.unprivileged {
		edit.config["unprivileged"] = "1"
	}
	verb := "create"
	if b.restore {
		verb = "restore"
	}
	failed := func(err error) error { return fail("unable to %s CT %d - %w", verb, r.vmid, err) }
	if err := r.withFlock(kindContainer, r.vmid, lockWait/2, func() error { return b.claim(edit) }); err != nil {
		return nil, failed(err)
	}
	return r.forkFor("vz"+verb, r.vmid, func(w *worker) error {
		edit.worker = w
		if err := w.withFlock(kindContainer, r.vmid, lockWait, func() error { return b.run(edit) }); err != nil {
			b.abandon(edit)
			return failed(err)
		}
		b.launch(edit)
		return nil
	}), nil
}

var bareSizePattern = regexp.MustCompile(`^\d+(?:\.\d+)?$`)

func newContainerBuild(r *request) *containerBuild {
	b := &containerBuild{request: r, options: params{}, mounts: params{}, restore: r.params.flag("restore")}
	for key, value := range r.params {
		switch _, isOther := containerCreateParams[key]; {
		case isOther || key == "node" || family(key) == "unused":
		case isMountKey(key) && bareSizePattern.MatchString(value):
			b.mounts[key] = b.defaultStorage() + ":" + value
		case isMountKey(key):
			b.mounts[key] = value
		default:
			b.options[key] = value
		}
	}
	clampCPUUnits(b.options)
	if b.unprivileged = r.params.flag("unprivileged"); !r.params.has("unprivileged") {
		b.unprivileged = !b.restore && r.cluster.options.Release != Release8
	}
	if b.restore && r.params.flag("force") {
		b.replaced, _ = r.guest(kindContainer, r.vmid) // nil if there is none
	}
	b.removeOnFailure = b.replaced == nil
	return b
}

func (b *containerBuild) defaultStorage() string { return cmp.Or(b.params["storage"], "local") }

var sshKeyPattern = regexp.MustCompile(`(?:^|\s)(?:ssh|ecdsa|sk)-\S+\s+AAAA[A-Za-z0-9+/=]+(?:\s|$)`)

func (b *containerBuild) checkRequest() error {
	c := b.cluster
	if b.params.has("password") && len(b.params["password"]) < shortestPassword {
		return badParam("password", "value must be at least %d characters long", shortestPassword)
	}
	switch err := c.checkQuorum(b.node); {
	case err != nil:
		return err
	case b.replaced == nil && c.guests[b.vmid] != nil:
		return c.checkUnusedVMID(b.vmid)
	case b.replaced != nil && b.replaced.isRunning():
		return fail("can't overwrite running container")
	case b.replaced != nil && b.replaced.config.flag("protection"):
		return b.replaced.checkProtection("unable to restore CT %d", b.vmid)
	}
	for line := range strings.Lines(b.params["ssh-public-keys"]) {
		if line = strings.TrimSpace(line); line != "" && !sshKeyPattern.MatchString(line) {
			return fail("SSH public key validation error")
		}
	}
	if b.params.has("pool") {
		return c.checkPool(b.params["pool"])
	}
	return nil
}

func (c *Cluster) mayAllocateContainer(who identity, vmid int, pool string) bool {
	return c.allowedAny(who, guestPath(vmid), "VM.Allocate") || pool != "" && c.allowedAny(who, poolPath(pool), "VM.Allocate")
}

func (b *containerBuild) checkAccess() error {
	c := b.cluster
	if !b.restore && !b.unprivileged && c.options.Release != Release8 && !c.allowedAny(b.who, "/", "Sys.Modify") {
		return c.require(b.who, "/", "Sys.Modify")
	}
	if b.params.flag("ha-managed") && !c.allowedAny(b.who, "/", "Sys.Console") {
		return c.require(b.who, "/", "Sys.Console")
	}
	if !c.mayAllocateContainer(b.who, b.vmid, b.params["pool"]) && (b.replaced == nil || !c.allowedAny(b.who, guestPath(b.vmid), "VM.Backup")) {
		return forbidden("")
	}
	permit := containerPermit{worker: b.worker, vmid: b.vmid, pool: b.params["pool"], unprivileged: b.unprivileged}
	content := "vztmpl"
	if b.restore {
		content = "backup"
	}
	// A bare size passes for a path here, so only root can give one.
	given := b.options.clone()
	for key := range b.mounts {
		given[key] = b.params[key]
	}
	return cmp.Or(permit.check(given, nil), permit.checkVolume(b.params["ostemplate"], content))
}

func (b *containerBuild) checkStorages() error {
	if len(b.mounts) == 0 {
		return b.checkStorage(b.defaultStorage())
	}
	if !b.mounts.has("rootfs") {
		return fail("mount points configured, but 'rootfs' not set - aborting")
	}
	for _, m := range mountsOf(b.mounts) {
		if !m.isVolume() {
			continue
		}
		id, err := m.storageID()
		if err != nil {
			return err
		}
		if err := b.checkStorage(id); err != nil {
			return err
		}
	}
	return nil
}

func (b *containerBuild) checkStorage(id string) error {
	s, err := b.cluster.storage(b.node, id)
	switch {
	case err != nil:
		return err
	case !s.holds("rootdir"):
		return badParam("storage", "storage '%s' does not support container directories", id)
	}
	return b.cluster.require(b.who, s.aclPath(), "Datastore.AllocateSpace")
}

// claim leaves a config with a lock, and for a new container nothing else.
func (b *containerBuild) claim(e *containerEdit) (err error) {
	if b.replaced == nil {
		e.target, err = b.cluster.addGuest(b.node, kindContainer, b.vmid, params{"lock": "create"})
		return err
	}
	if err := b.replaced.checkLock(); err != nil {
		return err
	}
	return b.cluster.setLock(b.replaced, "create")
}

func (b *containerBuild) run(e *containerEdit) error {
	var saved *guestFile
	if b.restore {
		var err error
		if saved, err = b.readBackup(e); err != nil {
			return err
		}
	}
	if len(b.mounts) == 0 {
		b.mounts["rootfs"] = b.defaultStorage() + ":" + strconv.Itoa(defaultRootGiB)
	}
	b.removeOnFailure = true
	root, err := b.provideMounts(e)
	if err != nil {
		return err
	}
	var found archiveFiles
	if b.backup != nil {
		err = b.fillFromBackup(e)
	} else {
		found, err = e.unpack(b.params["ostemplate"], root, b.params.flag("ignore-unpack-errors"))
	}
	if err != nil {
		return err
	}
	if b.restore {
		b.mergeBackup(e, saved)
	} else if err := b.setUp(e, found, root); err != nil {
		return err
	}
	for key, value := range (params{"arch": "amd64", "hostname": "CT" + strconv.Itoa(b.vmid), "memory": "512", "swap": "512"}) {
		e.config[key] = cmp.Or(e.config[key], value)
	}
	if b.restore && saved.config.flag("template") {
		return e.makeTemplate()
	}
	return e.save()
}

// provideMounts returns the root's volume. It frees those of a replaced
// container after it has made the new ones, and before it mounts any.
func (b *containerBuild) provideMounts(e *containerEdit) (root *volume, err error) {
	for _, m := range mountsOf(b.mounts) {
		m, v, err := e.provideMount(m, b.vmid)
		if err != nil {
			return nil, err
		}
		if e.config[m.key] = m.String(); v != nil {
			b.made = append(b.made, v)
		}
	}
	if b.replaced != nil {
		if err := e.freeContainerVolumes(b.replaced, b.replaced.guestFile); err != nil {
			return nil, err
		}
	}
	for _, m := range mountsOf(e.config) {
		if !m.isVolume() {
			continue
		}
		v, err := e.mountable(m, containerFolder(b.vmid)+"/rootfs/"+m.parts["mp"])
		if err != nil {
			return nil, err
		}
		if m.key == "rootfs" {
			root = v
		}
	}
	if root == nil {
		return nil, fail("the simulator cannot unpack into a path of the node")
	}
	return root, nil
}

// setUp detects the system, whatever the request said it is, unless that was unmanaged.
func (b *containerBuild) setUp(e *containerEdit, found archiveFiles, root *volume) (err error) {
	if e.config["ostype"] != "unmanaged" {
		if e.config["ostype"], err = found.osType(); err != nil {
			return err
		}
	}
	if e.config["ostype"] != "unmanaged" {
		root.state().login = Login{b.params["password"], b.params["ssh-public-keys"]}
	}
	return nil
}

func (b *containerBuild) abandon(e *containerEdit) {
	if e.discard(b.made...); b.removeOnFailure {
		b.cluster.removeGuest(e.target)
	} else if err := b.cluster.setLock(e.target, ""); err != nil {
		e.logf("%v", err)
	}
}

func (b *containerBuild) launch(e *containerEdit) {
	start := b.params.flag("start")
	if b.params.has("pool") {
		b.cluster.joinPool(b.vmid, b.params["pool"])
	}
	if start {
		e.forkFor("vzstart", b.vmid, func(w *worker) error { return w.bootContainer(b.vmid, false) })
	}
	if b.params.flag("ha-managed") {
		b.cluster.addHAResource(e.target, start)
	}
}

// Login is what was given for root when a container's root volume was made.
type Login struct{ Password, SSHPublicKeys string }

// ContainerLogin returns the login on the volume that is now a container's
// root. Like Proxmox, the simulator sets none up on an unmanaged system.
func (c *Cluster) ContainerLogin(vmid int) Login {
	c.lock()
	defer c.unlock()
	if g := c.guests[vmid]; g != nil {
		if root, err := c.existingVolume(g.node, readMount("rootfs", g.config["rootfs"]).volid()); err == nil {
			return root.state().login
		}
	}
	return Login{}
}
