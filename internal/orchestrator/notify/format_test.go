package notify

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"unicode/utf8"

	"pve-operator/api/status"
	"pve-operator/internal/spec"
)

// largest is an event with markup wherever a user's text can be, and more of it than fits.
func largest(filler string) Event {
	text := "<!channel> @everyone ``` [a](https://example.com)\r\nX-Email: a@example.com " + strings.Repeat(filler, 4000)
	e := Event{ID: strings.Repeat("i", 26), Installation: strings.Repeat("n", 32), Type: Waiting, Reason: status.ReplicationFailing, Count: 10_000, Message: text, Next: "pvectl retry " + text}
	for range maxListed {
		e.Resources = append(e.Resources, spec.Ref{Kind: spec.KindContainer, Name: strings.Repeat("a", 63)})
	}
	return e
}

func received(t *testing.T, format spec.WebhookFormat, e Event) (header http.Header, body []byte) {
	t.Helper()
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		header = r.Header
		body, _ = io.ReadAll(r.Body)
	}))
	trouble := send(t.Context(), NewTransport(), strings.Replace(receiver.URL, "//", "//me:pw@", 1), format, e)
	receiver.Close()
	if trouble != nil || header.Get(idHeader) != e.ID || header.Get("X-Email") != "" || header.Get("Authorization") != "Basic bWU6cHc=" || !strings.Contains(string(body), "pvectl retry") {
		t.Fatalf("%s: got %+v, with %v and %s", format, trouble, header, body)
	}
	return header, body
}

func TestTextStaysTextAndWithinEachServicesLimit(t *testing.T) {
	for _, filler := range []string{"x", "&", "😀", "\xff"} {
		e := largest(filler)
		_, body := received(t, spec.FormatSlack, e)
		var slack slackMessage
		if err := json.Unmarshal(body, &slack); err != nil || len(slack.Blocks) != 5 {
			t.Fatalf("Slack gets %s: %v", body, err)
		}
		for _, block := range slack.Blocks {
			if text := block.Text; text.Type != "plain_text" || strings.ContainsAny(text.Text+slack.Text, "<>") || utf8.RuneCountInString(text.Text) > 3000 {
				t.Errorf("Slack gets %+v", text)
			}
		}

		_, body = received(t, spec.FormatDiscord, e)
		var discord discordMessage
		if err := json.Unmarshal(body, &discord); err != nil || len(discord.Content) > 2000 || strings.Count(discord.Content, "`") != 6 || !strings.Contains(string(body), `"allowed_mentions":{"parse":[]}`) {
			t.Errorf("Discord gets %d bytes, %s: %v", len(discord.Content), body, err)
		}

		if header, body := received(t, spec.FormatNtfy, e); len(body) > 4096 || !utf8.Valid(body) || !strings.Contains(header.Get("X-Title"), "and 9999 more wait") {
			t.Errorf("ntfy gets %v and %s", header, body)
		}
	}
}

func TestNoTroubleRepeatsTheURLAndNoRedirectIsFollowed(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/moved/s3cr3t":
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		case "/elsewhere":
			t.Error("a redirect was followed")
		case "/garbled/s3cr3t":
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, r.URL.Path+"\r\n\r\n")
			_ = conn.Close()
		default:
			http.Error(w, r.URL.Path, http.StatusNotFound)
		}
	})
	plain, untrusted, closed := httptest.NewServer(handler), httptest.NewTLSServer(handler), httptest.NewServer(handler)
	defer plain.Close()
	defer untrusted.Close()
	closed.Close()
	for url, want := range map[string]string{
		plain.URL + "/moved": "307", plain.URL + "/garbled": "no valid answer", plain.URL: "404", untrusted.URL: "certificate", closed.URL: "connection refused",
	} {
		trouble := send(t.Context(), NewTransport(), url+"/s3cr3t", spec.FormatJSON, largest("x"))
		if trouble == nil || !strings.Contains(trouble.cause, want) || strings.Contains(trouble.cause, "s3cr3t") || strings.Contains(trouble.cause, "127.0.0.1") {
			t.Errorf("%s: got %+v, want %q", url, trouble, want)
		}
	}
}
