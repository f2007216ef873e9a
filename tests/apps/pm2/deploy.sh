#!/bin/bash
# Runs the command sequences of common deploy scripts with the `pm2` in PATH, and prints what such scripts test:
# each exit status, and the parts of the output that they extract.
export NO_COLOR=1

run_step() {
    local output status
    output=$(eval "$1" 2>/dev/null)
    status=$?
    printf '%s => %s %s\n' "$1" "$status" "$output"
}

run_quiet_step() {
    run_step "$1 >/dev/null"
}

# PM2 starts the apps of a file concurrently, so their order varies.
print_jlist_fields() {
    pm2 jlist | node -e '
        for (const record of JSON.parse(require("node:fs").readFileSync(0)))
            console.log(record.name, typeof record.pid, typeof record.monit.memory, typeof record.monit.cpu,
                        JSON.stringify(process.argv.slice(1).map((key) => record.pm2_env[key])));' "$@" | sort
}

echo 'console.log("hello"); console.error("oops"); require("node:http").createServer().listen(0, "127.0.0.1");' >app.js
echo '{ "version": "1.2.3", "scripts": { "start": "node app.js" } }' >package.json
echo 'module.exports = { apps: [{ name: "api", script: "app.js", instances: 2, env: { NODE_ENV: "development" },
    env_production: { NODE_ENV: "production" } }, { name: "jobs", script: "app.js", args: "--queue mail" }] };' >ecosystem.config.js

while read -r mode step; do
    if [ "$mode" = output ]; then run_step "$step"; else run_quiet_step "$step"; fi </dev/null
done <<'STEPS'
output pm2 ping
output pm2 -v
output pm2 jlist
output pm2 prettylist
status pm2 list
status pm2 status
status pm2 save
status pm2 resurrect
status pm2 stop all
status pm2 delete all
status pm2 reload all
status pm2 delete ecosystem.config.js
status pm2 describe web
status pm2 restart web
status pm2 reload web
status pm2 stop 9
status pm2 reset web
status pm2 scale web 2
status pm2 sendSignal SIGHUP web
status pm2 flush web
status pm2 logs web --nostream
status pm2 start missing.js
status pm2 frobnicate
status pm2 restart
output pm2 delete web 2>&1 | grep -o 'Process or Namespace web not found'
output pm2 describe web 2>&1 | grep -o "web doesn't exist"
output pm2 pid web | wc -l
output pm2 id web
status { pm2 describe web && pm2 reload web || pm2 start app.js --name web; }
status pm2 start app.js --name web
output pm2 id web
output pm2 pid web | grep -cE '^[1-9][0-9]*$'
output pm2 list | grep -w web | awk '{ print $2, $4, $6, $8, $10, $16, $18, $24, $26 }'
output pm2 ls -m | grep -E '^(\+---|status|mode|pm2 id)'
output pm2 show web | grep -E 'status|script path|exec mode|restarts|exec cwd' | tr -s ' '
output pm2 prettylist | grep -o "status: 'online'"
output print_jlist_fields status pm_id namespace exec_mode instances restart_time pm_exec_path pm_cwd exec_interpreter node_args version autorestart watch NODE_APP_INSTANCE username
status until pm2 logs web --nostream --lines 5 | grep -q oops; do sleep 0.1; done
output pm2 logs web --nostream --out | grep -oE '0\|web +\| hello' | tr -s ' '
status RELEASE=2 pm2 restart web --update-env
output pm2 env 0 | grep '^RELEASE'
status pm2 stop web
status pm2 stop web
output pm2 pid web
output pm2 status | grep -c stopped
status pm2 start web
output print_jlist_fields status restart_time RELEASE
status pm2 delete -s web
status pm2 startOrReload ecosystem.config.js --env production
output print_jlist_fields status exec_mode NODE_ENV NODE_APP_INSTANCE
status pm2 startOrReload ecosystem.config.js --env production --update-env
status pm2 startOrRestart ecosystem.config.js --only jobs
output print_jlist_fields status restart_time
status pm2 scale api 2
status pm2 scale api 3
output pm2 list | grep api | grep -c online
status pm2 reloadLogs
status pm2 flush
status pm2 save
status pm2 kill
status pm2 resurrect
output print_jlist_fields status
status pm2 delete all
status pm2 start npm --name site -- start
output print_jlist_fields status exec_mode
status pm2 kill
status pm2 kill
STEPS
