# A Rack app. See client.mjs for the protocol.
run lambda { |env|
  body = env["rack.input"].read
  delays = env["PATH_INFO"] == "/stream" ? [0.5] * 4 : [0.02]
  chunks = Enumerator.new do |output|
    output << "#{Process.pid}\n"
    delays.each do |delay|
      sleep delay
      output << body
    end
  end
  [200, {}, chunks]
}
