// This program lists what is not Ready, with the next move for each.
//
//	go run ./examples/client viewer.credentials
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"pve-operator/api"
	"pve-operator/api/status"
	"pve-operator/client"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New(`give a file from "pvectl credentials create"`)
	}
	c, err := client.Connect(args[0])
	if err != nil {
		return err
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	reply, err := c.Get(ctx, api.GetRequest{})
	for _, r := range reply.Resources {
		if s := r.Status; s.Phase != status.Ready {
			fmt.Printf("%s is %s: %s\n    %s\n", r.Ref, s.Phase, s.Message, s.Next)
		}
	}
	return err
}
