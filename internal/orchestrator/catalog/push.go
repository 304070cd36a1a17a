package catalog

import (
	"cmp"
	"context"

	"pve-operator/api"
	"pve-operator/internal/bus"
	"pve-operator/internal/image"
)

// Push answers api.VerbPush: it picks an agent, and gets a grant to deliver one file to
// it. A refusal is a *api.Error.
func (c *Catalog) Push(ctx context.Context, request api.PushRequest) (api.PushReply, error) {
	request.Content = cmp.Or(request.Content, image.UseOf(request.Name))
	switch {
	case !isDigest(request.Digest) || request.Size <= 0:
		return api.PushReply{}, api.Errorf(api.CodeInvalid, "a push needs the file's size, and its digest as sha256: and 64 lower-case hex digits")
	case !request.Content.Valid():
		return api.PushReply{}, api.Errorf(api.CodeInvalid, "%.40q is not a content type for images; use import, iso or vztmpl", request.Content)
	case request.Name == "" || !image.IsCandidate(request.Name):
		return api.PushReply{}, api.Errorf(api.CodeInvalid, "agents do not take a file named %.300q for an image; give it another name", request.Name)
	}
	select {
	case <-c.settled:
	case <-ctx.Done():
		return api.PushReply{}, api.Errorf(api.CodeUnavailable, "the agents have not listed their storages yet; try again")
	}
	reply, target, err := c.pushTarget(request)
	if err != nil || reply.Volume != "" {
		return reply, err
	}
	grant, err := ask(ctx, c, bus.AgentGrant, reply.Node, bus.GrantRequest{Digest: request.Digest, Push: &target, Size: request.Size})
	if err != nil {
		code := api.CodeRefused
		if codeOf(err) == bus.AgentUnavailable {
			code = api.CodeUnavailable
		}
		return api.PushReply{}, api.Errorf(code, "%v", err)
	}
	reply.Grant = &grant
	return reply, nil
}

func (c *Catalog) pushTarget(request api.PushRequest) (api.PushReply, bus.FileTarget, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	target := bus.FileTarget{Storage: request.Storage, Content: request.Content, Name: request.Name}
	var reply api.PushReply
	for _, img := range inOrder(c.images) {
		within := c.scopeOf(img.doc, c.recordOf(img.doc.Name))
		if img.doc.Matches(request.Name) && !within.bySource() && (within.storage == "" || target.Storage == "" || within.storage == target.Storage) {
			target.Storage = cmp.Or(target.Storage, within.storage)
			reply.Images = append(reply.Images, img.doc.Name)
		}
	}
	for _, f := range c.index.byName[request.Name] {
		wanted := (target.Storage == "" || target.Storage == f.Storage) && (request.Node == "" || c.mountOf(request.Node, f.Storage) != nil && c.reaches(request.Node, f.storage))
		if wanted && f.Digest == request.Digest && !f.isCopyOrDerived() && c.unavailable(f) == nil {
			reply.Node, reply.Volume = f.announcer, f.Volume
			return reply, target, nil
		}
	}
	if request.Node != "" && !c.alive(request.Node) {
		return reply, target, api.Errorf(api.CodeUnavailable, "no agent is heard from on a node named %.128q; check the name, and that pve-agent runs there", request.Node)
	}
	to, wait := c.landingStorage(request.Node, target, storageID{}, true)
	if wait != nil {
		return reply, target, api.Errorf(api.CodeRefused, "%s; %s", wait.Message, wait.Next)
	}
	reply.Node, target.Storage = to.reader, to.name
	return reply, target, nil
}
