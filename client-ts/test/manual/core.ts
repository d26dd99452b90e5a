/** What the manual's snippets call "your own". The bank prints what it does. */

const print = (line: string) => console.log(`bank: ${line}`);

export const bank = {
  async pay(to: string, amount: number) {
    print(`${to} ${amount}`);
    return { id: `payment-${to}` };
  },
  async refund(order: string, reference: string, signal?: AbortSignal) {
    print(`refund ${order} ${reference && signal ? "with a key and a signal" : "bare"}`);
    return { id: `refund-${order}` };
  },
  reverse: async (id: string, _key: string) => print(`reverse ${id}`),
  findMail: async (_to: unknown, _since: Date): Promise<object | undefined> => undefined,
};

export const receipts: string[] = [];

export const save = (saved: string[]) => print(`${saved.length} receipt saved`);
