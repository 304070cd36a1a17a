package pvesim

import (
	"bytes"
	"cmp"
	"crypto/sha1"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/kdomanski/iso9660"
)

const (
	// nodeNameserver is what a guest inherits from its node. Nothing answers there.
	nodeNameserver = "192.0.2.53"
	// maxCloudInitData leaves room for the ISO's own tables.
	maxCloudInitData = 3 * mib
)

// writeCloudInit puts an ISO for cloud-init's NoCloud source on a drive's volume. A snippet replaces its part whole.
func writeCloudInit(v *volume, vmid int, config, snippets params) error {
	if format := config["citype"]; format != "nocloud" && (format != "" || strings.HasPrefix(config["ostype"], "w")) {
		return fail("the simulator cannot make a cloud-init drive of type %s; set citype to nocloud", cmp.Or(format, "configdrive2"))
	}
	part := func(kind, standard string) string {
		if snippets.has(kind) {
			return snippets[kind]
		}
		return standard
	}
	user, network := part("user", userData(vmid, config)), part("network", networkData(config))
	files := params{
		"user-data": user, "network-config": network, "vendor-data": part("vendor", ""),
		"meta-data": part("meta", fmt.Sprintf("instance-id: %x\n", sha1.Sum([]byte(user+network)))),
	}
	if int64(len(user)+len(network)+len(files["vendor-data"])+len(files["meta-data"])) > maxCloudInitData {
		return fail("Cloud-Init sum of snippets too big (> 3 MiB)")
	}
	image, err := packISO("cidata", files)
	if err != nil {
		return fail("make the cloud-init ISO: %w", err)
	}
	// In place, since a running QEMU has the file open.
	file, err := os.OpenFile(v.file(), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(append(image, make([]byte, max(cloudInitSize-int64(len(image)), 0))...))
	return errors.Join(err, file.Close())
}

func packISO(label string, files params) ([]byte, error) {
	writer, err := iso9660.NewWriter()
	if err != nil {
		return nil, err
	}
	for name, text := range files {
		err = errors.Join(err, writer.AddFile(strings.NewReader(text), name))
	}
	var image bytes.Buffer
	err = errors.Join(err, writer.WriteTo(&image, label), writer.Cleanup())
	return image.Bytes(), err
}

func userData(vmid int, config params) string {
	fqdn := cmp.Or(config["name"], "VM"+strconv.Itoa(vmid))
	hostname, _, isQualified := strings.Cut(fqdn, ".")
	if !isQualified && config.flag("searchdomain") {
		fqdn += "." + config["searchdomain"]
	}
	lines := []string{"#cloud-config", "hostname: " + hostname, "manage_etc_hosts: true", "fqdn: " + fqdn}
	addIf := func(wanted bool, more ...string) {
		if wanted {
			lines = append(lines, more...)
		}
	}
	addIf(config.has("ciuser"), "user: "+config["ciuser"])
	addIf(config["ciuser"] == "root", "disable_root: False")
	addIf(config.has("cipassword"), "password: "+config["cipassword"])
	addIf(config.has("sshkeys"), "ssh_authorized_keys:")
	keys, _ := url.PathUnescape(config["sshkeys"]) // They were checked when they were set.
	for key := range strings.SplitSeq(keys, "\n") {
		addIf(strings.TrimSpace(key) != "", "  - "+key)
	}
	lines = append(lines, "chpasswd:", "  expire: False")
	addIf(config["ciuser"] != "root", "users:", "  - default")
	addIf(!config.has("ciupgrade") || config.flag("ciupgrade"), "package_upgrade: true")
	return strings.Join(lines, "\n") + "\n"
}

func networkData(config params) string {
	var yaml strings.Builder
	yaml.WriteString("version: 1\nconfig:\n")
	for _, key := range slices.Sorted(slices.Values(keysOf(config, "net"))) {
		number := strings.TrimPrefix(key, "net")
		ip := ipConfigFormat.read(config["ipconfig"+number])
		if len(ip) == 0 {
			continue
		}
		fmt.Fprintf(&yaml, "    - type: physical\n      name: eth%s\n      mac_address: '%s'\n      subnets:\n",
			number, strings.ToLower(nicFormat.read(config[key])["macaddr"]))
		yaml.WriteString(subnetData(ip["ip"], ip["gw"], "dhcp4") + subnetData(ip["ip6"], ip["gw6"], "dhcp6"))
	}
	yaml.WriteString("    - type: nameserver\n")
	for _, list := range [][2]string{{"address", cmp.Or(config["nameserver"], nodeNameserver)}, {"search", config["searchdomain"]}} {
		if items := splitList(list[1]); len(items) > 0 {
			fmt.Fprintf(&yaml, "      %s:\n      - '%s'\n", list[0], strings.Join(items, "'\n      - '"))
		}
	}
	return yaml.String()
}

func subnetData(address, gateway, dhcpType string) string {
	var text string
	switch prefix, err := netip.ParsePrefix(address); {
	case address == "dhcp":
		return "      - type: " + dhcpType + "\n"
	case address == "auto":
		return "      - type: ipv6_slaac\n"
	case err != nil:
		return ""
	case prefix.Addr().Is4():
		text = fmt.Sprintf("      - type: static\n        address: '%s'\n        netmask: '%s'\n", prefix.Addr(), net.IP(net.CIDRMask(prefix.Bits(), 32)))
	default:
		text = fmt.Sprintf("      - type: static6\n        address: '%s'\n", address)
	}
	if gateway != "" {
		text += fmt.Sprintf("        gateway: '%s'\n", gateway)
	}
	return text
}
