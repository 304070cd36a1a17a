package transfer

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"pve-operator/api"
	"pve-operator/internal/bus"
)

// verdictLimit allows for the agent to unpack a large image, to check it.
const verdictLimit = time.Hour

// Push delivers the granted image, and returns the file that the agent made of
// it. It sends only what the agent does not have yet, also under a new grant.
// progress, if not nil, is told how many bytes are on their way or have arrived.
func Push(ctx context.Context, grant api.TransferGrant, content io.ReaderAt, progress func(sent int64)) (bus.ImageFile, error) {
	var file bus.ImageFile
	var sent atomic.Int64
	err := Resume(ctx, sent.Load, func() (err error) {
		file, err = pushRest(ctx, grant, content, func(position int64) {
			sent.Store(position)
			if progress != nil {
				progress(position)
			}
		})
		return err
	})
	return file, err
}

func pushRest(ctx context.Context, grant api.TransferGrant, content io.ReaderAt, progress func(int64)) (bus.ImageFile, error) {
	request, err := newRequest(ctx, grant, http.MethodGet, PushPath, nil)
	if err != nil {
		return bus.ImageFile{}, err
	}
	offset, err := exchange[int64](grant, request)
	if err != nil {
		return bus.ImageFile{}, err
	}
	progress(offset)
	var rest io.Reader
	if offset < grant.Size {
		rest = &reportingReader{io.NewSectionReader(content, offset, grant.Size-offset), offset, progress}
	}
	if request, err = newRequest(ctx, grant, http.MethodPut, PushPath, rest); err != nil {
		return bus.ImageFile{}, err
	}
	request.ContentLength = grant.Size - offset
	request.Header.Set(OffsetHeader, strconv.FormatInt(offset, 10))
	return exchange[bus.ImageFile](grant, request)
}

func exchange[Result any](grant api.TransferGrant, request *http.Request) (result Result, err error) {
	response, err := send(grant, request, verdictLimit)
	if err != nil {
		return result, err
	}
	defer response.Body.Close()
	return decode[Result](response)
}

type reportingReader struct {
	source   io.Reader
	position int64
	report   func(int64)
}

func (r *reportingReader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	r.position += int64(n)
	r.report(r.position)
	return n, err
}
