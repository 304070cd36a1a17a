package advice

import (
	"net/http"
	"strings"

	"pve-operator/api/status"
)

const ops = "notifier ops"

var notifierTroubles = []trouble{{
	name: "a wrong address", reason: status.ReceiverFailing, ref: ops,
	cause: func(s *site) {
		s.write(web)
		s.start("url: " + s.publisher + "/webhook/gone")
		s.publish(2)
	},
	ways: []way{{byHand("correct url", func(s *site) {
		s.change("url: " + s.publisher + "/webhook/ops")
		s.Until("the message is sent", func() bool { return strings.Contains(s.Status(ops).Message, "nothing is left") })
	})}},
}}

func serveWebhook(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/webhook/ops" {
		http.NotFound(w, r)
	}
}
