package acceptance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"pve-operator/internal/pve"
)

// admin is a person with the caller's token. It adds the calls that the product
// never makes, and that its client therefore lacks.
type admin struct {
	*pve.Client
	site site
	http *http.Client
}

func newAdmin(t *testing.T, here site) *admin {
	trust := pve.Trust{CAFile: here.caFile}
	client, err := pve.New(pve.Options{URLs: []string{here.url}, Token: here.token, Trust: trust})
	must(t, err)
	t.Cleanup(client.Close)
	transport, err := pve.NewTransport(trust)
	must(t, err)
	// pveproxy closes idle connections, and a write is not sent twice.
	transport.DisableKeepAlives = here.simulator == nil
	return &admin{client, here, &http.Client{Transport: transport, Timeout: here.patience}}
}

func (a *admin) send(ctx context.Context, method, path, contentType string, body io.Reader, data any) error {
	base := strings.TrimSuffix(strings.TrimRight(a.site.url, "/"), "/api2/json") + "/api2/json"
	request, err := http.NewRequestWithContext(ctx, method, base+path, body)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "PVEAPIToken="+string(a.site.token))
	if body != nil {
		request.Header.Set("Content-Type", contentType)
	}
	response, err := a.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s %s: %s %s", method, path, response.Status, text)
	}
	return json.NewDecoder(response.Body).Decode(&struct{ Data any }{data})
}

func (a *admin) get(ctx context.Context, path string, data any) error {
	return retried(func() error { return a.send(ctx, http.MethodGet, path, "", nil, data) })
}

var lostRace = regexp.MustCompile(`user name not set|unable to find configuration file|got no worker upid`)

// retried rides out the failures that pvesim.Cluster.Race describes.
func retried(call func() error) (err error) {
	const tries = 8
	for range tries {
		if err = call(); err == nil || !lostRace.MatchString(err.Error()) {
			break
		}
	}
	return err
}

// write returns once the task has ended, if the call starts one.
func (a *admin) write(ctx context.Context, method, path, contentType string, body io.Reader) error {
	var task pve.UPID
	if err := a.send(ctx, method, path, contentType, body, &task); err != nil || task == "" {
		return err
	}
	_, err := a.Await(ctx, task)
	return err
}

func (a *admin) delete(ctx context.Context, path string) error {
	return retried(func() error { return a.write(ctx, http.MethodDelete, path, "", nil) })
}

func (a *admin) upload(ctx context.Context, content, name string, data []byte) error {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	if err := form.WriteField("content", content); err != nil {
		return err
	}
	file, err := form.CreateFormFile("filename", name)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, form.Close()); err != nil {
		return err
	}
	return retried(func() error {
		return a.write(ctx, http.MethodPost, a.storagePath(a.site.imageStorage)+"/upload", form.FormDataContentType(), bytes.NewReader(body.Bytes()))
	})
}

// destroyWithEveryBoxTicked is the most that the web UI can be asked to remove.
func (a *admin) destroyWithEveryBoxTicked(ctx context.Context, guest pve.Address) error {
	if _, err := a.Stop(ctx, guest); err != nil {
		return err
	}
	return a.delete(ctx, guestPath(guest)+"?purge=1&destroy-unreferenced-disks=1")
}

func guestPath(guest pve.Address) string {
	return fmt.Sprintf("/nodes/%s/%s/%d", guest.Node, guest.Type, guest.VMID)
}

func (a *admin) storagePath(storage string) string {
	return "/nodes/" + a.site.node + "/storage/" + storage
}

func (a *admin) volumePath(volume string) string {
	storage, _, _ := strings.Cut(volume, ":")
	return a.storagePath(storage) + "/content/" + url.PathEscape(volume)
}
