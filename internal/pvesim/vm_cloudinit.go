package pvesim

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/GehirnInc/crypt/sha256_crypt"
)

func init() {
	handle("GET "+vmPath+"/cloudinit", nil, onGuest("VM.Audit"), (*Cluster).cloudInitChanges)
	handle("PUT "+vmPath+"/cloudinit", nil, onGuest("VM.Config.Cloudinit"), func(_ *Cluster, r *request) (any, error) {
		return nil, r.withGuest(kindVM, r.vmid, func(g *guest) error {
			if err := g.checkLock(); err != nil {
				return err
			}
			return r.regenerateCloudInit(g)
		})
	})
	handle("GET "+vmPath+"/cloudinit/dump", schema{"type": oneOf("user network").required()}, onGuest("VM.Audit"), (*Cluster).dumpCloudInit)
}

var cloudInitOptions = []string{"cicustom", "cipassword", "citype", "ciupgrade", "ciuser", "nameserver", "searchdomain", "sshkeys"}

func isCloudInitOption(key string) bool {
	return slices.Contains(cloudInitOptions, key) || family(key) == "ipconfig"
}

// noteCloudInit remembers what the cloud-init drive holds for a key that is
// about to change on a running VM. An empty value removes the key.
func (f *guestFile) noteCloudInit(key, value string) {
	if !isCloudInitOption(key) && key != "name" && family(key) != "net" {
		return
	}
	added := splitList(f.cloudinit.take("added"))
	switch wasAdded := slices.Contains(added, key); {
	case f.cloudinit.has(key):
		if f.cloudinit[key] == value {
			delete(f.cloudinit, key)
		}
	case wasAdded && value == "":
		added = slices.DeleteFunc(added, func(other string) bool { return other == key })
	case wasAdded:
	case f.config.has(key):
		f.cloudinit[key] = f.config[key]
	case value != "":
		added = append(added, key)
	}
	if len(added) > 0 {
		slices.Sort(added)
		f.cloudinit["added"] = strings.Join(added, ",")
	}
}

func (c *Cluster) cloudInitChanges(r *request) (any, error) {
	g, err := r.guest(kindVM, r.vmid)
	if err != nil {
		return nil, err
	}
	f, rows := g.edit(), []object{}
	if f.config.has("cipassword") {
		f.config["cipassword"] = hiddenPassword
	}
	added := splitList(f.cloudinit.take("added"))
	for _, key := range added {
		rows = append(rows, object{"key": key, "pending": f.config[key]})
	}
	for _, key := range cloudInitOptions {
		switch {
		case !f.config.flag(key) || slices.Contains(added, key):
		case f.cloudinit.has(key):
			rows = append(rows, object{"key": key, "value": f.cloudinit[key], "pending": f.config[key]})
		default:
			rows = append(rows, object{"key": key, "value": vmOptions.typed(key, f.config[key])})
		}
	}
	for _, key := range f.cloudinit.keys() {
		if !f.config.flag(key) {
			rows = append(rows, object{"key": key, "delete": 1})
		}
	}
	return rows, nil
}

func (w *worker) regenerateCloudInit(g *guest) error {
	if err := w.makeCloudInit(g, g.config); err != nil || len(g.cloudinit) == 0 {
		return err
	}
	f := g.edit()
	clear(f.cloudinit)
	return w.cluster.saveVM(g, f)
}

// makeCloudInit needs the snippets, and makes the drive's volume again if it is gone. Only for QEMU does it fill it.
func (w *worker) makeCloudInit(g *guest, config params) error {
	key := cloudInitDrive(config, "")
	if key == "" {
		return nil
	}
	w.logf("generating cloud-init ISO")
	snippets, err := w.cluster.readSnippets(g.node, config)
	if err != nil {
		return err
	}
	v, err := w.cluster.volume(g.node, readDrive(key, config[key]).volid())
	if err == nil && !v.exists() {
		err = v.create(cloudInitSize)
	}
	if err != nil || w.cluster.options.QEMU == nil {
		return err
	}
	return writeCloudInit(v, g.id, config, snippets)
}

var passwordHash = regexp.MustCompile(`^\$(?:[156]|2[ay])(?:\$.+){2}`)

// hashPassword keeps a hash as it is, and gives any other password a new salt each time.
func (c *Cluster) hashPassword(password string) (string, error) {
	if passwordHash.MatchString(password) {
		return password, nil
	}
	return sha256_crypt.New().Generate([]byte(password), []byte("$5$"+c.newUUID()[:8]))
}

// readSnippets returns the text of each part that cicustom names.
func (c *Cluster) readSnippets(n *node, config params) (params, error) {
	volids, texts := ciCustomFormat.read(config["cicustom"]), params{}
	for _, kind := range volids.keys() {
		v, err := c.existingVolume(n, volids[kind])
		switch {
		case err != nil:
			return nil, err
		case v.content != "snippets":
			return nil, fail("%s is not in the snippets directory", v.id())
		case v.size() > mib:
			return nil, fail("file '%s' too long - aborting", v.path())
		}
		text, err := os.ReadFile(v.file())
		if err != nil {
			return nil, err
		}
		texts[kind] = string(text)
	}
	return texts, nil
}

func (c *Cluster) dumpCloudInit(r *request) (any, error) {
	g, err := r.guest(kindVM, r.vmid)
	if err != nil {
		return nil, err
	}
	if r.params["type"] == "network" {
		return networkData(g.config), nil
	}
	config := maps.Clone(g.config)
	if config.has("cipassword") && !c.allowed(r.who, guestPath(g.id), "VM.Config.Cloudinit") {
		config["cipassword"] = hiddenPassword
	}
	return userData(g.id, config), nil
}
