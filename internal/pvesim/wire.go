package pvesim

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

const maxBody = 512 << 10

// object is a JSON object in a reply.
type object map[string]any

// page is a reply that has a total beside its data.
type page struct {
	rows  []object
	total int
}

// checkFraming applies the rules of Proxmox's HTTP layer.
func checkFraming(r *http.Request) error {
	refuse := func(text string) error { return httpError(http.StatusNotImplemented, text, text) }
	hasBody := r.Body != nil && r.Body != http.NoBody
	switch {
	case !slices.Contains([]string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete}, r.Method):
		return httpError(http.StatusNotImplemented, "method '"+r.Method+"' not available", "")
	case len(r.TransferEncoding) > 0 || hasBody && r.ContentLength <= 0:
		return refuse("chunked transfer encoding not supported")
	case r.ContentLength > 0 && (r.Method == http.MethodGet || r.Method == http.MethodDelete):
		return refuse("Unexpected content for method '" + r.Method + "'")
	case r.ContentLength > maxBody && mediaType(r) != "multipart/form-data":
		return refuse("for data too large")
	}
	return nil
}

func mediaType(r *http.Request) string {
	name, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // none and a broken one both mean a form
	return name
}

// readParams returns the parameters of the body and the query. The query wins.
func readParams(r *http.Request) (url.Values, *upload, error) {
	values, file, err := readBody(r)
	if err != nil {
		return nil, nil, err
	}
	maps.Copy(values, decodeForm(r.URL.RawQuery))
	return values, file, nil
}

func readBody(r *http.Request) (url.Values, *upload, error) {
	if r.ContentLength <= 0 {
		return url.Values{}, nil, nil
	}
	kind := mediaType(r)
	if kind == "multipart/form-data" {
		return readUpload(r)
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, nil, err
	}
	switch kind {
	case "", "application/x-www-form-urlencoded":
		return decodeForm(string(body)), nil, nil
	case "application/json":
		values, err := decodeJSON(body)
		return values, nil, err
	}
	text := "upload 'Content-Type '" + kind + "' not implemented"
	return nil, nil, httpError(http.StatusVariantAlsoNegotiates, text, text)
}

// decodeForm keeps Proxmox's habits: ; separates too, and a raw = ends a value.
func decodeForm(text string) url.Values {
	values := url.Values{}
	for _, pair := range strings.FieldsFunc(text, func(r rune) bool { return r == '&' || r == ';' }) {
		parts := strings.Split(strings.ReplaceAll(pair, "+", " ")+"=", "=")
		values.Add(unescape(parts[0]), unescape(parts[1]))
	}
	return values
}

// unescape decodes each valid %XX and leaves the rest alone.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	var plain strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '%' && i+3 <= len(text) {
			if b, err := url.PathUnescape(text[i : i+3]); err == nil {
				plain.WriteString(b)
				i += 2
				continue
			}
		}
		plain.WriteByte(text[i])
	}
	return plain.String()
}

func decodeJSON(body []byte) (url.Values, error) {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	var fields map[string]any
	if err := decoder.Decode(&fields); err != nil {
		return nil, fail("malformed JSON string: %w", err)
	}
	values := url.Values{}
	for name, value := range fields {
		items, isList := value.([]any)
		if !isList {
			items = []any{value}
		}
		for _, item := range items {
			switch item := item.(type) {
			case nil:
			case bool:
				values.Add(name, fmt.Sprint(bit(item)))
			default:
				values.Add(name, fmt.Sprint(item))
			}
		}
	}
	return values, nil
}

// bit is a boolean as Proxmox writes it.
func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

func success(data any) Response {
	body := object{"data": data}
	if p, ok := data.(page); ok {
		body = object{"data": append([]object{}, p.rows...), "total": p.total}
	}
	return Response{Status: http.StatusOK, Reason: "OK", Body: encode(body)}
}

func failure(err error) Response {
	e, ok := errors.AsType[*apiError](err)
	if !ok {
		e = &apiError{status: http.StatusInternalServerError, message: err.Error()}
	}
	reason, _, _ := strings.Cut(e.message, "\n")
	if e.bare {
		return Response{Status: e.status, Reason: reason, Body: []byte(e.body)}
	}
	body := object{"data": nil, "message": e.message + "\n"}
	if e.status == http.StatusNotImplemented {
		body["message"] = e.message
	}
	if e.fields != nil {
		body["errors"] = e.fields
	}
	return Response{Status: e.status, Reason: reason, Body: encode(body)}
}

func encode(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSuffix(text.Bytes(), []byte("\n"))
}

// upload is the file of a multipart request.
type upload struct {
	name string
	data []byte
}

// readUpload ignores the fields that follow the file, as Proxmox does.
func readUpload(r *http.Request) (url.Values, *upload, error) {
	parts, err := r.MultipartReader()
	if err != nil {
		return nil, nil, err
	}
	values := url.Values{}
	for {
		part, err := parts.NextPart()
		if err != nil {
			return nil, nil, fail("upload failed: %w", err)
		}
		data, err := io.ReadAll(part)
		switch {
		case err != nil:
			return nil, nil, fail("upload failed: %w", err)
		case part.FileName() == "":
			values.Set(part.FormName(), string(data))
		case part.FormName() != "filename":
			text := "wrong field name '" + part.FormName() + "' for file upload, expected 'filename'"
			return nil, nil, httpError(http.StatusInternalServerError, text, text+"\n")
		default:
			values.Set("filename", part.FileName())
			return values, &upload{name: part.FileName(), data: data}, nil
		}
	}
}
