// Signed ports, a vector of one bit, registers, and outputs that are only a wire and a constant.
module accumulator(input clk, input [0:0] clear, input signed [3:0] a, b, output reg signed [5:0] sum,
                   output signed [4:0] difference, output same, one);
  always @(posedge clk) sum <= clear ? 6'sd0 : sum + a + b;
  assign difference = a - b, same = a[0], one = 1;
endmodule
