package notify

import (
	"encoding/json"
	"net/http"
	"strings"
	"unicode"

	"pve-operator/internal/spec"
)

// The limits are 3,000 characters for a section in Slack, 2,000 for a message in Discord,
// and 4,096 bytes in ntfy. An event's title and text are within the least of them.
const (
	idHeader      = "Pve-Event-Id"
	maxSlackBlock = 3000
	// suppressEmbeds keeps Discord from showing a preview of each link.
	suppressEmbeds = 1 << 2
)

// encode returns an event as a receiver takes it. Only a title goes into a header, and
// that holds nothing but names and reasons.
func encode(format spec.WebhookFormat, e Event) (header http.Header, body []byte, err error) {
	header = http.Header{"Content-Type": {"application/json"}, "User-Agent": {"pve-orchestrator"}, idHeader: {e.ID}}
	switch format {
	case spec.FormatSlack:
		body, err = json.Marshal(forSlack(e))
	case spec.FormatDiscord:
		body, err = json.Marshal(forDiscord(e))
	case spec.FormatNtfy:
		header.Set("Content-Type", "text/plain; charset=utf-8")
		header.Set("X-Title", e.title())
		if e.Type == Failed || e.Type == Halted {
			header.Set("X-Priority", "high")
		}
		body = []byte(e.text())
	default:
		body, err = json.Marshal(e)
	}
	return header, body, err
}

type slackMessage struct {
	// Text is what a push notification shows.
	Text   string       `json:"text"`
	Blocks []slackBlock `json:"blocks"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

type slackText struct {
	Type  string `json:"type"`
	Text  string `json:"text"`
	Emoji bool   `json:"emoji"`
}

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

// forSlack gives each line a block, since escaping can make a text five times as long.
func forSlack(e Event) slackMessage {
	message := slackMessage{Text: e.title()}
	for line := range strings.SplitSeq(e.title()+"\n"+e.text(), "\n") {
		message.Blocks = append(message.Blocks, slackBlock{"section", slackText{Type: "plain_text", Text: oneLine(slackEscaper.Replace(line), maxSlackBlock)}})
	}
	return message
}

type discordMessage struct {
	Content         string `json:"content"`
	Flags           int    `json:"flags"`
	AllowedMentions struct {
		Parse [0]string `json:"parse"`
	} `json:"allowed_mentions"`
}

// forDiscord puts the text in a code block, which only a backtick could end.
func forDiscord(e Event) discordMessage {
	return discordMessage{Content: "**" + e.title() + "**\n```\n" + strings.ReplaceAll(e.text(), "`", "'") + "\n```", Flags: suppressEmbeds}
}

// oneLine returns text without line breaks or invisible characters, in at most limit bytes.
func oneLine(text string, limit int) string {
	const cut = "…"
	text = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit-len(cut)], "") + cut
	}
	return text
}
