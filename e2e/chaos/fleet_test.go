package chaos

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"pve-operator/api"
	"pve-operator/internal/image"
	"pve-operator/internal/image/imagetest"
	"pve-operator/internal/pvesim"
	"pve-operator/internal/sandbox/sandboxtest"
	"pve-operator/internal/spec"
)

const secret = "correct-horse-battery-staple"

// member is one guest of the fleet.
type member struct {
	spec.Ref
	node      string
	dataSlots []string

	vmid     int
	identity string
	// disk is the volume id of a VM's Disk.
	disk string
	// notes are the lines that a person has added to its notes.
	notes []string
	// asked counts the commands that may cost it a further import.
	asked int
}

// In the documents, ${PATH} stands for the value of a field.

const imageDocuments = `
kind: Image
name: os
match: os-*.raw
keep: ${keep}
rollout: {maxUnavailable: ${rollout.maxUnavailable}, soak: 1s}
---
kind: Image
name: root
match: root-*.tar
rollout: {maxUnavailable: 4}
`

const profileDocument = `---
kind: Profile
name: base
restart: auto
health: {timeout: ${health.timeout}}
config:
  startup: {order: ${config.startup.order}}
`

const guestFields = `name: NAME
node: NODE
profile: base
onNewImage: ${onNewImage}
keepPrevious: ${keepPrevious}
shutdown: {timeout: ${shutdown.timeout}}
group: ${group}
config:
  onboot: true
  tags: ${config.tags}
  cores: ${config.cores}
`

const vmDocuments = `---
kind: Disk
name: NAME
node: NODE
storage: data
size: 1G
---
kind: VM
` + guestFields + `  agent: true
  net0: virtio,bridge=vmbr0
  scsi0: {image: os, storage: data, size: 1G}
  scsi1:
    name: ${config.scsi1.name}
    storage: data
    size: ${config.scsi1.size}
    mbps_rd: ${config.scsi1.mbps_rd}
  scsi2: {disk: NAME}
  ide2: {cloudinit: data}
  cipassword: {secret: password}
`

const containerDocument = `---
kind: Container
create: {password: {secret: password}}
` + guestFields + `  net0: name=eth0,bridge=vmbr0,ip=dhcp
  rootfs: {image: root, storage: data, size: 1G}
  mp0: {storage: data, size: ${config.mp0.size}, mp: /srv, mountoptions: ${config.mp0.mountoptions}}
  mp1: {storage: fast, size: 1G, mp: /var/log}
`

var emptyField = regexp.MustCompile(`(?m)^ *\w+: \n`)

func (s *site) documents() string {
	var text strings.Builder
	add := func(ref spec.Ref, document string) {
		text.WriteString(os.Expand(document, func(path string) string { return s.written[place{ref, path}] }))
	}
	add(osImage, imageDocuments)
	add(profile, profileDocument)
	for _, m := range s.fleet {
		document := vmDocuments
		if m.Kind == spec.KindContainer {
			document = containerDocument
		}
		add(m.Ref, strings.NewReplacer("NAME", m.Name, "NODE", m.node).Replace(document))
	}
	return emptyField.ReplaceAllString(text.String(), "")
}

func (s *site) applyRequest() api.ApplyRequest {
	return api.ApplyRequest{Sources: []spec.Source{{Name: "fleet.yaml", Text: s.documents()}}}
}

// populate makes the fleet and some guests of others, and writes data into all.
func (s *site) populate() {
	for i := range *guests {
		m := &member{node: s.Cluster.Nodes()[i%nodes]}
		m.Ref, m.dataSlots = spec.Ref{Kind: spec.KindVM, Name: fmt.Sprint("vm-", i)}, []string{"scsi1", "scsi2"}
		if i%5 >= 3 {
			m.Ref, m.dataSlots = spec.Ref{Kind: spec.KindContainer, Name: fmt.Sprint("ct-", i)}, []string{"mp0", "mp1"}
		}
		s.fleet = append(s.fleet, m)
	}
	for i, node := range s.Cluster.Nodes() {
		vmid := 100 + 7*i
		config := fmt.Sprintf("name: other-%d\nscsi0: data:%[2]d/vm-%[2]d-disk-0.raw,size=1G\n", i, vmid)
		s.must(s.Cluster.Seed(pvesim.Seed{VMID: vmid, Node: node, Config: config, Running: true, Volumes: true, Data: "not ours"}))
		s.strangers[vmid], _ = s.Cluster.Guest(vmid)
	}

	s.publishImages(false)
	s.written = s.firstEdition()
	s.Apply(s.documents())
	s.stored = s.written
	s.converge()
	s.writeData()
}

// writeData marks each data volume, and records who and where each guest is.
func (s *site) writeData() {
	for _, m := range s.fleet {
		m.vmid = s.Get(m.Kind.Word(), m.Name).Status.VMID
		guest, _ := s.Cluster.Guest(m.vmid)
		m.node, m.identity, m.disk = guest.Node, identity(guest), guest.Volumes["scsi2"]
		for _, slot := range m.dataSlots {
			file, err := os.OpenFile(s.volumeFile(guest, slot), os.O_WRONLY, 0)
			s.must(err)
			_, err = file.WriteAt([]byte(m.marker(slot)), 0)
			s.must(errors.Join(err, file.Close()))
		}
	}
}

func (m *member) marker(slot string) string { return fmt.Sprintf("<data of %s in %s>", m.Ref, slot) }

func (s *site) volumeFile(guest pvesim.Guest, slot string) string {
	path, err := s.Cluster.VolumePath(guest.Node, guest.Volumes[slot])
	s.must(err)
	return path
}

func (s *site) member(name string) *member {
	for _, m := range s.fleet {
		if m.Name == name {
			return m
		}
	}
	return nil
}

func systemText(version int) string { return fmt.Sprintf("<system %d>", version) }

func imageFiles(version int, words string) (disk, root []byte) {
	text := systemText(version) + words
	return sandboxtest.Disk(text), pvesim.Template("root.tar", text)
}

// publishImages puts the next version of both images on the first node.
func (s *site) publishImages(broken bool) {
	s.version++
	words := ""
	if broken {
		words = " " + pvesim.WordCrash
	}
	disk, root := imageFiles(s.version, words)
	s.must(s.Cluster.WriteFile("pve1", fmt.Sprintf("local:import/os-%d.raw", s.version), disk))
	s.must(s.Cluster.WriteFile("pve1", fmt.Sprintf("local:vztmpl/root-%d.tar", s.version), root))
}

func (s *site) newestDigests() []image.Digest {
	disk, root := imageFiles(s.version, "")
	return []image.Digest{imagetest.Digest(disk), imagetest.Digest(root)}
}

// command may be refused or lost, as anything may be in this run.
func (s *site) command(verb api.Verb, m *member) {
	m.asked++
	_, _ = call[api.ActionReply](s, verb, api.ActionRequest{Kind: m.Kind.Word(), Name: m.Name})
}
