package server

import (
	"bytes"
	"encoding/json"
	"net/textproto"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/spec"
)

// offer is the content of one apply, plan or published message.
type offer struct {
	documents []*spec.Document
	// absent are those that say state: absent, and are never stored.
	absent       []*spec.Document
	adopt, prune bool
	set, expect  string
	caller       bus.Caller
	// generations are those that the verdicts of a batch have promised.
	generations map[spec.Ref]int64
}

// readOffer reads an ApplyRequest, or bare documents in its place.
func readOffer(body []byte, header nats.Header, caller bus.Caller) (*offer, error) {
	request, err := readRequest(body, header)
	if err != nil {
		return nil, err
	}
	o := &offer{adopt: request.Adopt, prune: request.Prune, set: request.Set, expect: request.Expect, caller: caller}
	if o.set == "" && len(caller.Sets) == 1 {
		o.set = caller.Sets[0]
	}
	documents, problems := spec.Parse(request.Sources...)
	for _, d := range documents {
		if d.IsAbsent() {
			o.absent = append(o.absent, d)
		} else {
			o.documents = append(o.documents, d)
		}
	}
	switch {
	case len(problems) > 0:
		return nil, rejection(api.CodeInvalid, problems)
	case len(documents) == 0:
		return nil, api.Errorf(api.CodeInvalid, "the request holds no documents, so nothing is stored and nothing is pruned")
	case o.set != "" && bus.CheckSetName(o.set) != nil:
		return nil, bus.CheckSetName(o.set)
	case !caller.Reaches(o.set):
		return nil, api.Errorf(api.CodeForbidden, "%s; name that set", caller.Limit())
	case o.prune && o.set == "":
		return nil, api.Errorf(api.CodeInvalid, "pruning removes what a set no longer names; name the set")
	}
	return o, nil
}

func readRequest(body []byte, header nats.Header) (request api.ApplyRequest, err error) {
	var envelope struct{ Sources json.RawMessage }
	if json.Unmarshal(body, &envelope) == nil && envelope.Sources != nil {
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&request); err != nil {
			return request, api.Errorf(api.CodeInvalid, "the request is not the JSON that this subject takes: %v", err)
		}
	} else {
		source, problems := spec.NewSource("message", body, nil)
		if request.Sources = []spec.Source{source}; len(problems) > 0 {
			return request, rejection(api.CodeInvalid, problems)
		}
	}
	for name, values := range header { // NATS keeps a header's letter case as it was typed.
		switch value := strings.TrimSpace(strings.Join(values, ",")); textproto.CanonicalMIMEHeaderKey(name) {
		case api.SetHeader:
			if request.Set != "" && request.Set != value {
				return request, api.Errorf(api.CodeInvalid, "the header %s and the body name different sets; give one", api.SetHeader)
			}
			request.Set = value
		case api.PruneHeader:
			if request.Prune, err = strconv.ParseBool(value); err != nil {
				return request, api.Errorf(api.CodeInvalid, "the header %s is %.40q; write true or false", api.PruneHeader, value)
			}
		}
	}
	return request, nil
}

// isPlain reports whether an offer only adds and changes documents, so that a later one may stand in for it.
func (o *offer) isPlain() bool { return o.set == "" && o.expect == "" && len(o.absent) == 0 }

func rejection(code int, problems spec.Problems) error {
	return &api.Error{Code: code, Message: problems.Error(), Problems: problems}
}
