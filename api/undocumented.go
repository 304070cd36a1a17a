package api

import (
	"fmt"
	"strings"
)

// Undocumented is a guest or Disk that bears our mark and has no stored document, as after a lost store.
type Undocumented struct {
	Ref
	VMID int    `json:"vmid"`
	Node string `json:"node"`
	Set  string `json:"set,omitempty"`
}

// UndocumentedNext is the way back for them.
const UndocumentedNext = `if the store was lost, apply the documents again, which rebuilds nothing; without them, "pvectl export --all" writes those of the guests, to apply with --adopt`

// DescribeUndocumented names the first few dozen.
func DescribeUndocumented(all []Undocumented) string {
	const most = 40
	var names []string
	for _, u := range all[:min(len(all), most)] {
		names = append(names, fmt.Sprintf("%s (%d)", u.Ref, u.VMID))
	}
	if len(all) > most {
		names = append(names, fmt.Sprintf("and %d more", len(all)-most))
	}
	return "marked as ours in Proxmox, but with no document here: " + strings.Join(names, ", ")
}
