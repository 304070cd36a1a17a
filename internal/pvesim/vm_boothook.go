package pvesim

import (
	"encoding/base64"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"strings"
)

// mountsIn reads the lines "mount SERIAL TYPE format|keep own|disk PATH", with
// tabs between the fields, from the boothooks in vendor data.
func mountsIn(vendorData string) []Mount {
	var mounts []Mount
	for _, script := range boothooks(vendorData) {
		for line := range strings.Lines(script) {
			if f := strings.Split(strings.TrimSuffix(line, "\n"), "\t"); len(f) == 6 && f[0] == "mount" {
				mounts = append(mounts, Mount{Serial: f[1], FileSystem: f[2], MayFormat: f[3] == "format", Own: f[4] == "own", Path: f[5]})
			}
		}
	}
	return mounts
}

// boothooks returns the scripts in a bare boothook or a MIME multipart. Like cloud-init, it skips what it cannot read.
func boothooks(data string) []string {
	if strings.HasPrefix(data, "#cloud-boothook") {
		return []string{data}
	}
	message, err := mail.ReadMessage(strings.NewReader(data))
	if err != nil {
		return nil
	}
	_, parameters, _ := mime.ParseMediaType(message.Header.Get("Content-Type")) // Without a boundary there are no parts.
	var scripts []string
	for parts := multipart.NewReader(message.Body, parameters["boundary"]); ; {
		part, err := parts.NextPart()
		if err != nil {
			return scripts
		}
		var body io.Reader = part
		if strings.EqualFold(part.Header.Get("Content-Transfer-Encoding"), "base64") {
			body = base64.NewDecoder(base64.StdEncoding, part)
		}
		kind, _, _ := mime.ParseMediaType(part.Header.Get("Content-Type"))
		if script, err := io.ReadAll(body); err == nil && kind == "text/cloud-boothook" {
			scripts = append(scripts, string(script))
		}
	}
}
