package health

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestASandboxsGatewayDecidesWhatIsReached(t *testing.T) {
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != "192.0.2.20:80" {
			http.Error(w, "refused "+r.Host, http.StatusBadGateway)
		}
	}))
	defer gateway.Close()
	own := gateway.Listener.Addr().String()
	for address, want := range map[string]string{
		"192.0.2.20:80": "<nil>", "192.0.2.20:81": "refused 192.0.2.20:81", "db.example.org:80": "refused db.example.org:80", own: "<nil>",
	} {
		conn, err := sandboxNetwork(own).dial(t.Context(), "tcp", address)
		if err == nil {
			_ = conn.Close()
		}
		if fmt.Sprint(err) != want {
			t.Errorf("dial %s: got %v, want %s", address, err, want)
		}
	}
}
