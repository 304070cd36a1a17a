package api_test

import (
	"encoding/json"
	"fmt"
	"log"

	"pve-operator/api"
	"pve-operator/api/status"
)

func ExampleResource() {
	message := `{"kind": "VM", "name": "web", "status": {"phase": "Ready", "reason": "Converged", "generation": 3, "observedGeneration": 2}}`
	var resource api.Resource
	if err := json.Unmarshal([]byte(message), &resource); err != nil {
		log.Fatal(err)
	}
	s := resource.Status
	fmt.Println(api.StatusSubject(resource.Ref))
	fmt.Println("ready:", s.Phase == status.Ready, "for the latest document:", s.ObservedGeneration == s.Generation)
	// Output:
	// pve.status.vm.web
	// ready: true for the latest document: false
}

func ExampleApplyRequest() {
	request := api.ApplyRequest{Set: "shop", Prune: true, Sources: []api.Source{{Name: "os.yaml", Text: "{kind: Image, name: os, match: os-*}"}}}
	body, _ := json.Marshal(request)
	fmt.Println(api.VerbApply.Subject(), string(body))
	// Output:
	// pve.api.apply {"sources":[{"name":"os.yaml","text":"{kind: Image, name: os, match: os-*}"}],"set":"shop","prune":true}
}
