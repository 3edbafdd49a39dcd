# Joins standard input and output to a tunnel through the proxy. macOS's nc cannot send a token.
# Arguments: the proxy's port, the file that holds its token, and the host and port to reach.
exec 3<>"/dev/tcp/127.0.0.1/$1" || exit
host=$3
[[ $host != *:* ]] || host=[$host]
printf 'CONNECT %s:%s HTTP/1.1\r\nHost: %s:%s\r\nProxy-Authorization: Bearer %s\r\n\r\n' \
    "$host" "$4" "$host" "$4" "$(<"$2")" >&3
read -r _ status reason <&3
if [[ $status != 200 ]]; then
    echo "standin refused a tunnel to $host:$4: $status $reason" >&2
    exit 1
fi
while read -r header <&3 && [[ $header != $'\r' ]]; do :; done
cat <&0 >&3 &
exec cat <&3
