package pvesim

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
)

// Do makes a call as root@pam, as a person at the web interface would, and
// waits for its task. The parameters come in pairs of name and value. The call
// passes no interceptor and is not logged.
func (c *Cluster) Do(method, path string, pairs ...string) (json.RawMessage, error) {
	e, inPath := findEndpoint(method, path)
	if e == nil {
		return nil, fmt.Errorf("%s %s: the simulator has no such endpoint", method, path)
	}
	if len(pairs)%2 != 0 {
		return nil, fmt.Errorf("%s %s: parameter %q has no value", method, path, pairs[len(pairs)-1])
	}
	given := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		given.Add(pairs[i], pairs[i+1])
	}
	entry := c.node(inPath["node"])
	if entry == nil {
		entry = c.workingNode()
	}
	response := c.answer(e, &request{worker: c.newWorker(entry, rootUser), call: method + " " + path, params: inPath, entry: entry}, given)
	var body struct{ Data json.RawMessage }
	if response.Status != http.StatusOK || json.Unmarshal(response.Body, &body) != nil {
		return nil, fmt.Errorf("%s %s: %d %s %s", method, path, response.Status, response.Reason, response.Body)
	}
	var upid string
	if bytes.HasPrefix(body.Data, []byte(`"UPID:`)) && json.Unmarshal(body.Data, &upid) == nil {
		if exit := c.AwaitTask(upid).Exit; !isSuccess(exit) {
			return nil, fmt.Errorf("%s %s: %s", method, path, exit)
		}
	}
	return body.Data, nil
}
