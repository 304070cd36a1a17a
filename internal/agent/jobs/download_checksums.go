package jobs

import (
	"context"
	"net/http"
	"net/url"
	"path"
	"slices"

	"pve-operator/internal/agent/transfer"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
	"pve-operator/internal/image/signature"
)

// expectedChecksums returns what the job and its list say of the file that the
// server calls name and, if the job has keys, which one signed the list.
func expectedChecksums(ctx context.Context, client *http.Client, job bus.DownloadJob, name string) (expected []image.Checksum, signer *image.Signer, err error) {
	if job.Checksum != "" {
		checksum, err := image.ParseChecksum(job.Checksum)
		if err != nil {
			return nil, nil, bus.AgentInvalid.Errorf("%v", err)
		}
		expected = append(expected, checksum)
	}
	if job.ChecksumURL == "" && job.Keys == "" {
		return expected, nil, nil
	}
	address, err := parseURL(job.ChecksumURL)
	if err != nil {
		return nil, nil, err
	}
	text, err := fetch(ctx, client, address, image.MaxChecksumFileSize, "list of checksums")
	if err == nil && job.Keys != "" {
		text, signer, err = signedPart(ctx, client, job, address, text)
	}
	if err != nil {
		return nil, nil, err
	}
	list := image.ParseChecksumFile(path.Base(address.Path), text)
	entries := slices.Concat(list.For(name), list.For(job.To.Name))
	if len(list.Entries) == 1 && list.Entries[0].File == "" {
		entries = list.Entries
	}
	switch {
	case len(entries) == 0 && signer != nil:
		return nil, nil, bus.AgentBadImage.Errorf("the signed text of %s has no SHA-256 or SHA-512 for %s; check both addresses", transfer.WithoutSecrets(address), name)
	case len(entries) == 0:
		return nil, nil, bus.AgentBadImage.Errorf("%s has no SHA-256 or SHA-512 for %s; check both addresses", transfer.WithoutSecrets(address), name)
	case entries[0].Err != nil:
		return nil, nil, bus.AgentBadImage.Errorf("%s: %v", transfer.WithoutSecrets(address), entries[0].Err)
	}
	return append(expected, entries[0].Checksum), signer, nil
}

// signedPart returns what the job's keys have signed of the list that came from an address.
func signedPart(ctx context.Context, client *http.Client, job bus.DownloadJob, from *url.URL, list []byte) ([]byte, *image.Signer, error) {
	keys, err := signature.ParseKeys([]byte(job.Keys))
	if err != nil {
		return nil, nil, bus.AgentInvalid.Errorf("the Image's key: %v", err)
	}
	var detached []byte
	if job.SignatureURL != "" {
		address, err := parseURL(job.SignatureURL)
		if err == nil {
			detached, err = fetch(ctx, client, address, signature.MaxSize, "signature")
		}
		if err != nil {
			return nil, nil, err
		}
	}
	if len(detached) == 0 && !signature.IsInline(list) {
		return nil, nil, bus.AgentNotFound.Errorf("%s has no signature; give the address of a detached one as signatureURL", transfer.WithoutSecrets(from))
	}
	signed, by, fault := keys.Verify(list, detached)
	if fault != nil {
		return nil, nil, bus.AgentBadImage.Errorf("%s is rejected: %s; %s", transfer.WithoutSecrets(from), fault.Cause, fault.Next)
	}
	return signed, &by, nil
}
