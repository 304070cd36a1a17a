package server

import (
	"context"
	"fmt"
	"slices"

	"pve-operator/api"
	"pve-operator/internal/image"
	"pve-operator/internal/image/supply"
	"pve-operator/internal/orchestrator/state"
	"pve-operator/internal/plan/promotion"
	"pve-operator/internal/spec"
)

// promote has an Image take a file of the one that it comes from, or one that it had before.
func (o *order) promote(ctx context.Context, ref spec.Ref) error {
	doc := o.state.Set().Images[ref.Name]
	if doc.From.Image == "" {
		return api.Errorf(api.CodeRefused, "%s takes its files from no other Image; give it from, or pin a file in its document", ref)
	}
	upstream := o.controller.Choose(doc.From.Image)
	file := upstream.Candidate
	if o.request.Digest != "" {
		prefix, err := image.ParseDigestPrefix(o.request.Digest)
		if err != nil {
			return api.Errorf(api.CodeInvalid, "%v", err)
		}
		files := slices.Concat(upstream.Candidates, promotion.Promoted(doc, o.state.Image(ref.Name)).Candidates)
		files = slices.DeleteFunc(files, func(file supply.Candidate) bool { return !prefix.Fits(file.Digest) })
		if len(files) == 0 {
			return api.Errorf(api.CodeNotFound, "image %s has no file with the digest %s; see: pvectl describe image %[1]s", doc.From.Image, prefix.Short())
		}
		file = files[max(0, slices.IndexFunc(files, func(file supply.Candidate) bool { return file.Usable }))]
	}
	switch {
	case file.Digest == "":
		return api.Errorf(api.CodeRefused, "image %s has no file yet: %s", doc.From.Image, upstream.Wait.Message)
	case !file.Usable:
		return api.Errorf(api.CodeRefused, "image %s does not use %s: %s; see: pvectl describe image %[1]s", doc.From.Image, file.File, file.Note)
	case o.controller.RolledBackIn(doc.From.Image, file.Digest):
		return api.Errorf(api.CodeRefused, "%s was rolled back, and is blocked in image %s; to allow it again: pvectl retry image %[2]s", file.File, doc.From.Image)
	}
	if _, err := o.catalog.FindFile(string(file.Digest)); err != nil {
		return err
	}
	if err := o.controller.Promote(ctx, ref.Name, file); err != nil {
		return o.storeFailed(err)
	}
	o.reply.Message, o.reply.Digest = fmt.Sprintf("%s takes %s (%s)", ref, file.File, file.Digest.Short()), file.Digest
	o.requeue(state.UsersOf(o.state.Set(), ref))
	return nil
}
