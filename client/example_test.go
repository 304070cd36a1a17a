package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"pve-operator/api"
	"pve-operator/client"
)

const documents = `{kind: Disk, name: uploads, node: pve1, storage: data, size: 1G}`

// Apply exactly what a plan showed, and wait for it.
func ExampleClient_Apply() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	c, err := client.Connect(os.Getenv("PVECTL_CREDENTIALS"))
	if err != nil {
		panic(err)
	}
	defer c.Close()

	request := api.ApplyRequest{Set: "shop", Sources: []api.Source{{Name: "disk.yaml", Text: documents}}}
	plan, err := c.Plan(ctx, request)
	if err != nil {
		panic(err)
	}
	request.Expect = plan.ID
	reply, err := c.Apply(ctx, request)
	if err != nil {
		panic(err)
	}
	for _, applied := range reply.Results {
		s, err := c.Await(ctx, applied.Ref, applied.Generation)
		fmt.Println(applied.Ref, applied.Result, s.Phase, err)
	}
}

// Queue documents, and learn what became of them.
func ExampleClient_Publish() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	c, err := client.Connect(os.Getenv("PVECTL_CREDENTIALS"))
	if err != nil {
		panic(err)
	}
	defer c.Close()

	sequence, err := c.Publish(ctx, "build-17", api.ApplyRequest{Sources: []api.Source{{Name: "os.yaml", Text: "{kind: Image, name: os, mach: os-*}"}}})
	if err != nil {
		panic(err)
	}
	verdict, err := c.Verdict(ctx, sequence)
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		fmt.Println(verdict.ID, refusal.Code, refusal.Problems[1])
	}
}
