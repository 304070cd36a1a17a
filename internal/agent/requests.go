package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/nats-io/nats.go"

	"pve-operator/api"
	"pve-operator/internal/agent/folder"
	"pve-operator/internal/agent/metrics"
	"pve-operator/internal/bus"
)

const (
	// maxRequests is how many are worked on at once; further ones are refused.
	maxRequests  = 256
	requestLimit = 30 * time.Second
	// pruneLimit is less than the orchestrator waits for an answer.
	pruneLimit = 10 * time.Second
)

type nothing = struct{}

func (a *agent) subscribe(ctx context.Context, conn *nats.Conn) error {
	_, err := conn.Subscribe(bus.AllAgentsInventory, func(*nats.Msg) { a.announce() })
	if err != nil {
		return err
	}
	routes := map[string]route{}
	serve(a, routes, bus.AgentInventory, func(context.Context, nothing) (nothing, error) {
		a.announce()
		return nothing{}, nil
	})
	serve(a, routes, bus.AgentAssign, func(_ context.Context, request bus.AssignRequest) (nothing, error) {
		a.inventory.Assign(request.Reads)
		return nothing{}, nil
	})
	serve(a, routes, bus.AgentConfirm, a.confirm)
	serve(a, routes, bus.AgentCheckSignature, func(_ context.Context, request bus.SignatureRequest) (bus.SignatureVerdict, error) {
		return a.inventory.CheckSignature(request)
	})
	serve(a, routes, bus.AgentGrant, a.grant)
	serve(a, routes, bus.AgentRootList, a.Root.List)
	serve(a, routes, bus.AgentRootJudge, a.Root.Judge)
	serve(a, routes, bus.AgentRootSet, a.Root.Set)
	serve(a, routes, bus.AgentRunJob, func(_ context.Context, job bus.AgentJob) (bus.AgentJobStatus, error) {
		return a.jobs.Run(job)
	})
	serve(a, routes, bus.AgentCancelJob, func(_ context.Context, job bus.CancelAgentJobRequest) (nothing, error) {
		a.jobs.Cancel(job.ID)
		return nothing{}, nil
	})
	serve(a, routes, bus.AgentFindSnippet, func(_ context.Context, snippet bus.FindSnippetRequest) (bus.FindSnippetResult, error) {
		return a.jobs.FindSnippet(snippet)
	})
	serve(a, routes, bus.AgentSnippet, func(_ context.Context, snippet bus.SnippetRequest) (bus.SnippetResult, error) {
		return a.jobs.WriteSnippet(snippet)
	})
	serve(a, routes, bus.AgentPruneSnippets, func(ctx context.Context, request bus.PruneSnippetsRequest) (bus.PruneSnippetsResult, error) {
		ctx, cancel := context.WithTimeout(ctx, pruneLimit)
		defer cancel()
		return a.jobs.PruneSnippets(ctx, request)
	})
	serve(a, routes, bus.AgentDeleteFiles, func(_ context.Context, request bus.DeleteFilesRequest) (nothing, error) {
		return nothing{}, a.jobs.Delete(request)
	})
	serve(a, routes, bus.AgentDiscardFitted, func(_ context.Context, request bus.DiscardFittedRequest) (nothing, error) {
		return nothing{}, a.jobs.DiscardFitted(request)
	})
	serve(a, routes, bus.AgentPrune, func(_ context.Context, file bus.StampedVolume) (nothing, error) {
		return nothing{}, a.jobs.Prune(file)
	})
	_, err = conn.Subscribe(bus.AgentCall[nothing, nothing](">").Subject(a.Node), func(msg *nats.Msg) {
		if handle, known := routes[msg.Subject]; known {
			handle(ctx, msg)
		} else {
			respond[*nothing](a, msg, "unknown", nil, bus.AgentInvalid.Errorf("this agent does not know %.100s; upgrade it", msg.Subject))
		}
	})
	return err
}

type route func(context.Context, *nats.Msg)

// serve answers each request in a goroutine of its own, since any may hang on a share.
func serve[Request, Result any](a *agent, routes map[string]route, call bus.AgentCall[Request, Result], handle func(context.Context, Request) (Result, error)) {
	routes[call.Subject(a.Node)] = func(ctx context.Context, msg *nats.Msg) {
		var none Result
		request, err := decode[Request](msg.Data)
		if err != nil {
			respond(a, msg, string(call), none, err)
			return
		}
		select {
		case a.requestSlots <- nothing{}:
		default:
			respond(a, msg, string(call), none, bus.AgentUnavailable.Errorf("the agent is busy with %d requests; ask again later", maxRequests))
			return
		}
		go func() {
			defer func() { <-a.requestSlots }()
			ctx, cancel := context.WithTimeout(ctx, requestLimit)
			defer cancel()
			result, err := handle(ctx, request)
			respond(a, msg, string(call), result, err)
		}()
	}
}

func decode[Request any](body []byte) (Request, error) {
	var envelope bus.AgentRequest[Request]
	if len(body) == 0 {
		return envelope.Request, nil
	}
	if err := json.Unmarshal(body, &envelope); err != nil {
		return envelope.Request, bus.AgentInvalid.Errorf("the request is malformed: %v", err)
	}
	if envelope.Version != bus.AgentFormat {
		return envelope.Request, bus.AgentInvalid.Errorf("the request has version %d, and this agent speaks version %d; run the same release everywhere", envelope.Version, bus.AgentFormat)
	}
	return envelope.Request, nil
}

func respond[Result any](a *agent, msg *nats.Msg, call string, result Result, err error) {
	reply := bus.AgentReply[Result]{Version: bus.AgentFormat, Result: result, Error: bus.AsAgentError(err)}
	a.metrics.Requests.WithLabelValues(call, metrics.Result(reply.Error)).Inc()
	if body, err := json.Marshal(reply); err == nil {
		_ = msg.Respond(body) // a client that gets no reply asks again
	}
}

func (a *agent) grant(ctx context.Context, request bus.GrantRequest) (api.TransferGrant, error) {
	endpoint := a.transferEndpoint()
	if endpoint == nil {
		return api.TransferGrant{}, bus.AgentUnavailable.Errorf("transfers are off on %s; give its agent a --transfer-listen address", a.Node)
	}
	grant, err := a.fileServer.Grant(ctx, request)
	grant.TransferEndpoint = *endpoint
	return grant, err
}

// confirm asks the file system, since the inventory can be a moment behind.
func (a *agent) confirm(_ context.Context, file bus.StampedVolume) (bus.Confirmation, error) {
	id, content, name, err := folder.ParseVolume(file.Volume)
	if err != nil {
		return bus.Confirmation{}, err
	}
	storage, err := a.inventory.Storage(id)
	if err != nil {
		return bus.Confirmation{}, err
	}
	stamp, err := folder.StampAt(storage, content, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return bus.Confirmation{Reason: fmt.Sprintf("%s has been deleted or renamed", file.Volume)}, nil
	case errors.Is(err, folder.ErrOutside), errors.Is(err, folder.ErrNotAFile), errors.Is(err, folder.ErrFolder):
		return bus.Confirmation{Reason: err.Error()}, nil
	case err != nil:
		return bus.Confirmation{}, err
	case stamp.Token() != file.Stamp:
		return bus.Confirmation{Reason: fmt.Sprintf("%s has been written to or replaced", file.Volume)}, nil
	}
	return bus.Confirmation{Unchanged: true}, nil
}
