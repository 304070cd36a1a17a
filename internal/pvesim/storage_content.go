package pvesim

import (
	"cmp"
	"os"
	"path"
	"strconv"
	"strings"
	"time"
)

const storagePath = "/nodes/{node}/storage/{storage}"

func init() {
	handle("GET "+storagePath+"/content", schema{"content": contentField, "vmid": vmidField}, storageReaders, (*Cluster).listContent)
	handle("POST "+storagePath+"/content", schema{
		"vmid": vmidField.required(), "filename": text().required(), "size": matching(`\d+[MG]?`).required(), "format": oneOf("raw qcow2 subvol vmdk"),
	}, needs("/storage/{storage}", "Datastore.AllocateSpace"), (*Cluster).allocateContent)
	handle("GET "+storagePath+"/content/{volume...}", nil, nil, (*Cluster).readContent)
	handle("DELETE "+storagePath+"/content/{volume...}", schema{"delay": integer().between(1, 30)}, nil, (*Cluster).deleteContent)
	handle("GET "+storagePath+"/import-metadata", schema{"volume": text().required()}, nil, (*Cluster).importMetadata)
}

// listContent silently leaves out the volumes that the caller may not use.
func (c *Cluster) listContent(r *request) (any, error) {
	s, err := c.storage(r.node, r.params["storage"])
	if err != nil {
		return nil, err
	}
	wants := func(content string) bool { return s.holds(content) && cmp.Or(r.params["content"], content) == content }
	var volumes []*volume
	if wants("images") || wants("rootdir") {
		volumes = c.guestVolumes(r.node, s, r.vmid)
	}
	for _, content := range []string{"backup", "import", "iso", "snippets", "vztmpl"} {
		if wants(content) && (r.vmid == 0 || content == "backup") {
			volumes = append(volumes, c.files(r.node, s, content)...)
		}
	}
	rows := []object{}
	for _, v := range volumes {
		if row := v.listRow(); row != nil && wants(v.listedContent()) && v.checkAccess(r.who) == nil && (r.vmid == 0 || row["vmid"] == r.vmid) {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

// listedContent calls a volume rootdir if a container owns it.
func (v *volume) listedContent() string {
	if owner := v.cluster.guests[v.owner]; v.content == "images" && owner != nil && owner.kind == kindContainer {
		return "rootdir"
	}
	return v.content
}

func (v *volume) listRow() object {
	info, err := os.Stat(v.file())
	if err != nil {
		return nil
	}
	row := object{"volid": v.id(), "content": v.listedContent(), "format": v.format, "size": v.size(), "ctime": info.ModTime().Unix()}
	switch v.content {
	case "images":
		v.describe(row, info)
	case "iso":
		row["format"] = "iso"
	case "snippets":
		row["format"] = "snippet"
	case "vztmpl":
		row["format"] = strings.Replace(strings.ToLower(filePatterns["vztmpl"].FindStringSubmatch(v.fileName)[1]), "tar.", "t", 1)
	case "backup":
		row["format"] = filePatterns["backup"].FindStringSubmatch(v.fileName)[1]
		if parts := strings.Split(v.fileName, "-"); len(parts) > 3 && parts[0] == "vzdump" {
			row["subtype"], row["vmid"] = parts[1], params{"vmid": parts[2]}.integer("vmid")
		}
	}
	return row
}

// describe adds to a guest volume's row what its type of storage lists.
func (v *volume) describe(row object, info os.FileInfo) {
	row["vmid"] = v.owner
	switch {
	case v.storage.isFileBased():
		if row["used"], row["parent"] = usedBytes(info), nil; v.baseFile != "" && v.format != "subvol" {
			row["parent"] = path.Join("..", strconv.Itoa(v.baseOwner), v.baseFile)
		}
	case v.storage.Type == "lvm" || v.storage.Type == "lvmthin":
		row["ctime"] = strconv.FormatInt(info.ModTime().Unix(), 10)
	case v.storage.Type == "drbd":
		delete(row, "ctime")
	default:
		delete(row, "ctime")
		if row["name"], row["parent"] = v.fileName, nil; v.baseFile != "" {
			row["parent"] = v.baseFile + "@__base__"
		}
	}
}

func (c *Cluster) allocateContent(r *request) (any, error) {
	file, format, amount := r.params["filename"], r.params["format"], r.params["size"]
	if !strings.ContainsAny(amount, "MG") {
		amount += "K"
	}
	size, _ := parseSize(amount)
	if extension := strings.TrimPrefix(path.Ext(file), "."); extension == "raw" || extension == "qcow2" || extension == "vmdk" {
		if format != "" && format != extension {
			return nil, badParam("format", "different storage formats (%s != %s)", format, extension)
		}
		format = extension
	}
	s, err := c.storage(r.node, r.params["storage"])
	if err != nil {
		return nil, err
	}
	v, err := r.allocate(s, r.vmid, file, format, size)
	if err != nil {
		return nil, err
	}
	return v.id(), nil
}

// volumeInPath accepts the name with or without its storage.
func (c *Cluster) volumeInPath(r *request) (*volume, error) {
	storageID, volid := r.params["storage"], r.params["volume"]
	if named, _, ok := strings.Cut(volid, ":"); !ok {
		volid = storageID + ":" + volid
	} else if named != storageID {
		return nil, badParam("volume", "storage ID mismatch (%s != %s)\n", named, storageID)
	}
	return c.volume(r.node, volid)
}

func (c *Cluster) readContent(r *request) (any, error) {
	v, err := c.volumeInPath(r)
	if err == nil {
		err = v.checkAccess(r.who)
	}
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(v.file())
	if err != nil {
		return nil, v.storage.kind.missing(v)
	}
	image := imageInfo{size: v.size()}
	if v.content == "import" {
		image, err = inspectImage(v.file(), v.path(), v.format)
	}
	return object{"path": v.path(), "format": v.format, "size": image.size, "used": usedBytes(info)}, err
}

// deleteContent does not ask whether a guest uses the volume.
func (c *Cluster) deleteContent(r *request) (any, error) {
	v, err := c.volumeInPath(r)
	if err == nil {
		err = c.require(r.who, v.storage.aclPath(), "Datastore.Allocate")
	}
	if err != nil {
		return nil, err
	}
	id := v.storage.ID
	if owner := cmp.Or(v.owner, v.backupOf()); owner != 0 {
		id = strconv.Itoa(owner) + "@" + id
	}
	upid := r.fork("imgdel", id, func(w *worker) error {
		if err := w.work(); err != nil {
			return err
		}
		if err := w.free(v); err != nil {
			return err
		}
		w.logf("Removed volume '%s'", v.id())
		return nil
	})
	if delay := r.params.integer("delay"); delay > 0 {
		return r.await(upid, time.Duration(delay)*time.Second)
	}
	return upid, nil
}

// importMetadata finds the file, and then refuses: the simulator reads no OVF.
func (c *Cluster) importMetadata(r *request) (any, error) {
	v, err := c.volume(r.node, r.params["storage"]+":"+r.params["volume"])
	if err != nil {
		return nil, err
	}
	return nil, cmp.Or(v.checkAccess(r.who), fail("import metadata of '%s' is not simulated", v.id()))
}
