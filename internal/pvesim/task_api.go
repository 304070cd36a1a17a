package pvesim

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"
)

func init() {
	paging := schema{"start": integer().atLeast(0), "limit": integer().atLeast(0)}
	handle("GET /nodes/{node}/tasks", paging.with(schema{
		"source": oneOf("archive active all"), "typefilter": text(), "userfilter": text(), "statusfilter": text(),
		"vmid": vmidField, "errors": boolean(), "since": integer(), "until": integer(),
	}), nil, (*Cluster).listTasks)
	handle("GET /nodes/{node}/tasks/{upid}/status", nil, nil, (*Cluster).taskStatus)
	handle("GET /nodes/{node}/tasks/{upid}/log", paging, nil, (*Cluster).taskLog)
	handle("DELETE /nodes/{node}/tasks/{upid}", nil, nil, (*Cluster).stopTask)
}

const defaultPage = 50

var upidPattern = regexp.MustCompile(`^UPID:[a-zA-Z0-9-]+:[0-9A-Fa-f]{8}:[0-9A-Fa-f]{8,9}:[0-9A-Fa-f]{8}:[^:\s]+:[^:\s/]*:[^:\s]+:$`)

// findTask needs the privilege only for the task of someone else.
func (c *Cluster) findTask(r *request, privilege string) (*task, error) {
	if !upidPattern.MatchString(r.params["upid"]) {
		return nil, badParam("upid", "unable to parse worker upid")
	}
	t := c.tasks[r.params["upid"]]
	if t == nil || t.node != r.node {
		return nil, badParam("upid", "no such task")
	}
	if t.belongsTo(r.who) {
		return t, nil
	}
	return t, c.require(r.who, "/nodes/"+r.node.name, privilege)
}

func (t *task) belongsTo(who identity) bool {
	user, _ := t.who.split()
	return who == t.who || who == user
}

func (t *task) describe() object {
	user, token := t.who.split()
	row := object{
		"upid": t.upid, "node": t.node.name, "pid": t.pid, "pstart": t.pstart,
		"starttime": t.started.Unix(), "type": t.kind, "id": t.id, "user": user,
	}
	if token != "" {
		row["tokenid"] = token
	}
	return row
}

func (c *Cluster) taskStatus(r *request) (any, error) {
	t, err := c.findTask(r, "Sys.Audit")
	if err != nil {
		return nil, err
	}
	row := t.describe()
	if row["status"] = "running"; !t.isRunning() {
		row["status"], row["exitstatus"] = "stopped", t.exit
	}
	return row, nil
}

func (c *Cluster) taskLog(r *request) (any, error) {
	t, err := c.findTask(r, "Sys.Audit")
	if err != nil {
		return nil, err
	}
	if len(t.log) == 0 {
		return page{[]object{{"n": 1, "t": "no content"}}, 1}, nil
	}
	rows := make([]object, len(t.log))
	for i, line := range t.log {
		rows[i] = object{"n": i + 1, "t": line}
	}
	return pageOf(rows, r.params), nil
}

func pageOf(rows []object, p params) page {
	rest := rows[min(p.integer("start"), len(rows)):]
	limit := cmp.Or(p.integerOr("limit", defaultPage), len(rest))
	return page{rest[:min(limit, len(rest))], len(rows)}
}

func (c *Cluster) stopTask(r *request) (any, error) {
	t, err := c.findTask(r, "Sys.Modify")
	if err != nil || !t.isRunning() {
		return nil, err
	}
	t.interrupt()
	_, err = r.wait(5*time.Second, t.done)
	return nil, err
}

func (c *Cluster) listTasks(r *request) (any, error) {
	source := cmp.Or(r.params["source"], "archive")
	seesAll := c.allowedAny(r.who, "/nodes/"+r.node.name, "Sys.Audit")
	var active, archived []object
	for _, t := range slices.Backward(r.node.tasks) {
		if !seesAll && !t.belongsTo(r.who) || !t.matches(r.params) {
			continue
		}
		row := t.describe()
		switch {
		case t.isRunning() && source != "archive":
			// Only rows from the archive have the user and the token apart.
			delete(row, "tokenid")
			row["user"], row["status"], row["saved"] = t.who, "RUNNING", "0"
			active = append(active, row)
		case !t.isRunning() && source != "active":
			row["status"], row["endtime"] = t.exit, t.ended.Unix()
			archived = append(archived, row)
		}
	}
	if len(active)+len(archived) == 0 {
		return []object{}, nil // with no total
	}
	return pageOf(append(active, archived...), r.params), nil
}

func (t *task) matches(filter params) bool {
	user, outcome := t.who, "error"
	if !t.isRunning() {
		user, _ = t.who.split()
	}
	switch {
	case t.exit == "OK":
		outcome = "ok"
	case strings.HasPrefix(t.exit, "WARNINGS"):
		outcome = "warning"
	case t.exit == exitKilled || t.isRunning():
		outcome = "unknown"
	}
	started := int(t.started.Unix())
	return cmp.Or(filter["typefilter"], t.kind) == t.kind &&
		cmp.Or(filter["vmid"], t.id) == t.id &&
		strings.Contains(strings.ToLower(string(user)), strings.ToLower(filter["userfilter"])) &&
		slices.Contains(splitList(cmp.Or(filter["statusfilter"], outcome)), outcome) &&
		(!filter.flag("errors") || outcome != "ok") &&
		filter.integer("since") <= started && started <= filter.integerOr("until", started)
}
