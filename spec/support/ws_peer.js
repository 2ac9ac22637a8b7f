// npm's ws as a peer.
// usage: ws_peer.js server CERT KEY    echoes; prints its two ports, and then each close's code
//        ws_peer.js client CA URL...   checks the echo of each, and prints its close's code
const assert = require('assert');
const fs = require('fs');
const {once} = require('events');
const {WebSocket, WebSocketServer} = require('ws');

async function serve(cert, key) {
    const tls = {cert: fs.readFileSync(cert), key: fs.readFileSync(key)};
    for (const server of [require('http').createServer(), require('https').createServer(tls)]) {
        new WebSocketServer({server}).on('connection', (ws, request) => {
            ws.on('pong', (data) => ws.send(`${data} ${request.url} ${request.headers.token}`));
            ws.on('message', (data, binary) => {
                ws.send(data.subarray(0, 1), {binary, fin: false});
                ws.send(data.subarray(1), {binary});
            });
            ws.on('close', (code, reason) => console.log(`${code} ${reason}`));
            ws.ping('pong');
        });
        await once(server.listen(0, '127.0.0.1'), 'listening');
        console.log(`${server.address().port}`);
    }
    process.stdin.on('end', () => process.exit()).resume();
}

async function talk(ca, ...urls) {
    for (const url of urls) {
        const ws = new WebSocket(url, ['other', 'echo'], {ca: fs.readFileSync(ca)});
        await once(ws, 'open');
        assert.equal(ws.protocol, 'echo');
        for (const size of [0, 126, 300000]) {
            for (const binary of [false, true]) {
                const data = Buffer.alloc(size, binary ? 255 : 'é');
                ws.send(data.subarray(0, 1), {binary, fin: false});
                ws.ping('between');
                assert.equal(await once(ws, 'pong'), 'between');
                ws.send(data.subarray(1), {binary});
                assert.deepEqual(await once(ws, 'message'), [data, binary]);
            }
        }
        ws.close(4321, 'done');
        console.log(`${(await once(ws, 'close'))[0]}`);
    }
}

({server: serve, client: talk})[process.argv[2]](...process.argv.slice(3));
