// Package schema describes documents as a JSON Schema, for editors. It knows the usual
// spellings and no rule that spans fields: only package spec validates a document in full.
package schema

import (
	"encoding/json"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"

	"pve-operator/internal/pve/option"
	"pve-operator/internal/spec"
)

// JSON returns the schema as it is committed.
func JSON() ([]byte, error) {
	data, err := json.MarshalIndent(Documents(), "", "  ")
	return append(data, '\n'), err
}

// Documents returns the schema of one document of any kind. It is in draft 7,
// which the most editors read.
func Documents() *jsonschema.Schema {
	kinds := []spec.Kind{spec.KindVM, spec.KindContainer, spec.KindDisk, spec.KindImage, spec.KindProfile, spec.KindNotifier}
	root := &schema{
		Schema: "http://json-schema.org/draft-07/schema#", Title: "pve-operator document",
		Type: "object", Required: []string{"kind", "name"}, Properties: map[string]*schema{"kind": enum(kinds...)},
		Definitions: definitions(),
	}
	for _, kind := range kinds {
		root.AllOf = append(root.AllOf, &schema{
			If:   &schema{Required: []string{"kind"}, Properties: map[string]*schema{"kind": enum(kind)}},
			Then: ref(string(kind)),
		})
	}
	return root
}

func definitions() map[string]*schema {
	hidden := field{"hidden", &schema{Enum: []any{true}}, "Keep what is stored; dumps write this."}
	all := map[string]*schema{
		"name":     matching(spec.NamePattern),
		"boolean":  {Enum: []any{true, false, 1, 0, "yes", "no", "on", "off"}},
		"duration": matching(`0|(\d+(\.\d+)? *(ms|[smhdw][a-z]*) *)+`),
		"size":     {Type: "string", Pattern: `^(\d+(\.\d*)?|\.\d+) *([KMGTkmgt][Ii]?[Bb]?|[Bb])$`},
		"password": either(text(), object(field{"secret", text(), "The name of a secret on the orchestrator."}, hidden)),
		"snippet": either(str(), object(
			field{"file", str(), "A local file, relative to this one."},
			field{"text", str(), "The snippet itself."}, hidden,
			field{"vars", mapOf(either(scalar(), ref("password"))), "Values for ${{ NAME }} in it: a text, or {secret: NAME}."})),
		"shutdown": object(
			field{"timeout", ref("duration"), "How long the guest gets to stop."},
			field{"force", ref("boolean"), "Power it off if it has not stopped by then. Left out, only a guest that failed its check is."}),
		"health": health(),
		"hooks": object(
			field{"beforeStop", text(), "Runs before the guest is stopped; a failure postpones the work."},
			field{"afterStart", text(), "Runs once it is back; a failure rolls it back."}),
		"ha": object(
			field{"state", enum("started", "stopped", "disabled", "ignored"), "The state that HA keeps."},
			field{"group", text(), "An HA group on Proxmox 8, a node-affinity rule on 9."}),
		"create":    create(),
		"VM":        guest(spec.KindVM, ref("vmConfig")),
		"Container": guest(spec.KindContainer, ref("containerConfig")),
		"Profile":   guest(spec.KindProfile, either(ref("vmConfig"), ref("containerConfig"))),
		"Disk":      disk(),
		"Image":     image(),
		"Notifier":  notifier(),
	}
	all["vmConfig"], all["containerConfig"] = config(option.VM), config(option.Container)
	return all
}

func document(kind spec.Kind, fields ...field) *schema {
	return object(slices.Concat([]field{
		{"kind", enum(kind), "What the document describes."},
		{"name", ref("name"), "A lower-case DNS label, unique within the kind."},
		{"version", &schema{Enum: []any{spec.Version}}, "The version of the document format."},
	}, fields)...)
}

func guest(kind spec.Kind, config *schema) *schema {
	fields := append(guestFields(config), field{"profile", ref("name"), "A Profile of defaults; this document's keys win."})
	if kind != spec.KindProfile {
		vmid := field{"vmid", integer(spec.MinVMID, spec.MaxVMID), "Its id, or that of the first replica; a free one by default."}
		fields = append(fields, vmid,
			field{"replicas", integer(0, spec.MaxReplicas), "How many guests to make, named NAME-1 and up. Those above the count are stopped, and kept."},
			field{"each", mapOf(object(append(guestFields(config), vmid)...)), "What is particular to some replicas, by their number."})
	}
	return document(kind, fields...)
}

// guestFields are those that a guest, a Profile and one replica can all have.
func guestFields(config *schema) []field {
	return []field{
		{"node", either(text(), listOf(text())), "Where the guest is made: a node, a list to choose from, or any."},
		{"after", either(str(), listOf(str())), "Guests that must be Ready before its first start, such as vm/dns."},
		{"onNewImage", enum(spec.Ignore, spec.Replace, spec.Recreate), "What a new image does: nothing, a new boot disk, or a new boot disk and a reset of the options that the document does not name."},
		{"state", enum(spec.Running, spec.Stopped, spec.Template, spec.Absent), "The state to keep. Without it the guest is started once, and then left alone. Absent deletes it, and keeps its data."},
		{"restart", enum(spec.RestartManual, spec.RestartAuto), "Who restarts the guest for a change that needs it."},
		{"canary", ref("boolean"), "It gets each new file before the other guests of its Image."},
		{"snapshot", either(ref("boolean"), enum(spec.Rewind)), "A rebuild takes a snapshot, to which a rollback can rewind the data. With rewind, a failed first check does so."},
		{"group", text(), "Guests of one group are never taken down together."},
		{"shutdown", ref("shutdown"), "How the guest is stopped."},
		{"health", ref("health"), "What the guest must pass after a rebuild or restart."},
		{"hooks", ref("hooks"), "Programs in the orchestrator's hooks folder."},
		{"keepPrevious", ref("duration"), "How long the old boot disk stays for a rollback."},
		{"persist", either(listOf(str()), str()), "VMs: further paths to keep through a rebuild, on an own volume with mp."},
		{"pool", text(), "The resource pool."},
		{"ha", ref("ha"), "Make the guest a high-availability resource."},
		{"create", ref("create"), "Used when the guest or its root is made, and never compared."},
		{"config", config, "Proxmox's own options. Only those named here are managed."},
		{"extra", mapOf(scalar()), "Options of a newer Proxmox, sent unchecked."},
	}
}

func health() *schema {
	port := func() *schema { return integer(1, 65535) }
	endpoint := func(more ...field) *schema {
		return object(append(more,
			field{"port", port(), "The port."},
			field{"host", str(), "A name or address; the guest's own addresses by default."},
			field{"family", enum("ipv4", "ipv6"), "Use only the guest's addresses of this family."})...)
	}
	return either(enum("agent"), object(
		field{"agent", ref("boolean"), "The guest agent must answer."},
		field{"tcp", either(port(), str(), requiring(endpoint(), "port")), "A port that must accept a connection."},
		field{"http", either(port(), str(), endpoint(
			field{"url", str(), "Scheme, host, port and path in one."},
			field{"path", str(), "The path, such as /healthz."},
			field{"tls", ref("boolean"), "Use HTTPS."},
			field{"insecure", ref("boolean"), "Accept any certificate."},
		)), "A GET that must answer with a status from 200 to 399."},
		field{"exec", either(listOf(scalar()), str()), "A program and its arguments, run in a VM by its guest agent."},
		field{"timeout", ref("duration"), "How long the guest gets to pass."}))
}

func create() *schema {
	return object(
		field{"clone", integer(spec.MinVMID, spec.MaxVMID), "The vmid to clone."},
		field{"full", ref("boolean"), "Make a full clone, not a linked one."},
		field{"storage", str(), "The storage of a full clone or a restore."},
		field{"bwlimit", &schema{Type: "integer", Minimum: new(0.0)}, "The most KiB/s while copying."},
		field{"restore", str(), "Containers: the volume id of a backup."},
		field{"unique", ref("boolean"), "Containers: give a restored one new MAC addresses."},
		field{"password", ref("password"), "Containers: root's password, or {secret: NAME}."},
		field{"ssh-public-keys", either(str(), listOf(str())), "Containers: root's public keys."},
		field{"ignore-unpack-errors", ref("boolean"), "Containers: go on if the template unpacks with errors."})
}

func disk() *schema {
	return requiring(document(spec.KindDisk,
		field{"node", text(), "Where the disk is made."},
		field{"storage", str(), "The storage that holds it."},
		field{"size", ref("size"), "The size; it can only grow."},
		field{"format", enum("raw", "qcow2", "vmdk"), "The file format, used when the volume is made."},
		field{"volume", str(), "An existing volume to take over without copying it."}), "node")
}

func notifier() *schema {
	return requiring(document(spec.KindNotifier,
		field{"url", ref("password"), "The webhook's address, or {secret: NAME}. It is never shown."},
		field{"format", enum(spec.WebhookFormats...), "What the receiver takes; json by default."}), "url")
}

func image() *schema {
	count := func() *schema { return &schema{Type: "integer", Minimum: new(1.0)} }
	key := field{"key", object(
		field{"file", str(), "A path, from the document's folder."},
		field{"text", str(), "The keys in armour."},
	), "The OpenPGP public keys, of which one must have signed a file's checksum."}
	s := document(spec.KindImage,
		field{"match", str(), "A pattern of file names, such as debian-13-*.qcow2."},
		field{"storage", str(), "Look on this storage alone; by default, on the one where the Image first resolved."},
		field{"order", enum(spec.OrderVersion, spec.OrderArrival), "Which file is the newest: by the version in its name, or the last to arrive."},
		field{"pin", str(), "A file's name, or 12 or more digits of its digest, in place of the newest."},
		field{"verify", enum(spec.VerifyIfPresent, spec.VerifyRequired, spec.VerifySigned), "Whether a file needs a checksum, or a signed one."},
		key,
		field{"source", either(str(), requiringOne(object(
			field{"url", str(), "The address of the file."},
			field{"oci", str(), "An image in a registry, such as nginx:1.27 or ghcr.io/team/app@sha256:HEX, in place of url."},
			field{"auth", requiring(object(field{"secret", text(), "The name of a secret that holds USER:PASSWORD."}), "secret"), "The login for that registry."},
			field{"filename", str(), "The name to save it under; by default the end of the address, or the Image's name and the tag."},
			field{"checksum", str(), "sha256:HEX or sha512:HEX."},
			field{"checksumURL", str(), "The address of a list of checksums."},
			field{"signatureURL", str(), "The address of that list's detached signature."},
			key,
			field{"every", ref("duration"), "How often to look for a new file; once by default."},
		), "url", "oci")), "Where an agent downloads the image from."},
		field{"test", requiring(object(field{"profile", ref("name"), "The Profile of the test guest."}), "profile"), "Try each new file in a throwaway guest first."},
		field{"from", either(ref("name"), requiring(object(
			field{"image", ref("name"), "The Image whose files this one takes."},
			field{"after", ref("duration"), "How long its guests must have served a file; without it, only pvectl promote takes one."},
		), "image")), "Take files from another Image, in place of match."},
		field{"keep", count(), "How many of the files that agents made to keep; all by default."},
		field{"rollout", object(
			field{"maxUnavailable", count(), "How many guests may be down at once."},
			field{"soak", ref("duration"), "How long a guest must serve, and then pass its check again, before the next goes."},
			field{"window", str(), "When disruptive work may start, such as Sat 02:00-06:00 Europe/Berlin."},
		), "The pace at which guests move to a new image."})
	pulled := &schema{Required: []string{"source"}, Properties: map[string]*schema{"source": {Type: "object", Required: []string{"oci"}}}}
	s.AnyOf = []*schema{{Required: []string{"match"}}, {Required: []string{"from"}}, pulled}
	return s
}
